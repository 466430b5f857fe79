// Loads and stores, and tiles in LDS. `WIDTH` columns are known to be aligned neighbours that share a mask.

namespace attnc {

template <class T> struct Place { T* address; bool wanted; };
template <class T> ATTNC_DEVICE Place<T> only_if(bool wanted, T* address) { return {address, wanted}; }
template <class T> ATTNC_DEVICE Place<T> always(T* address) { return {address, true}; }

// A load that is not wanted reads these. With no branch around it, many loads can be in flight.
static ATTNC_GLOBAL_DATA Run<ui32, 4> zeros;

// What one instruction moves, as a type that may alias any other.
template <int BYTES> struct Word;
template <> struct __attribute__((may_alias)) Word<1> { ui8 x; };
template <> struct __attribute__((may_alias)) Word<2> { ui16 x; };
template <int BYTES> struct __attribute__((may_alias, aligned(BYTES))) Word { ui32 x[BYTES / 4]; };

template <class As, class T> ATTNC_DEVICE const As* readable(Place<T> place) {
  return place.wanted ? (const As*)place.address : (const As*)&zeros;
}
template <class T> ATTNC_DEVICE auto read(Place<T> place) { return *readable<T>(place); }
// For a number that another program may be writing.
template <class T> ATTNC_DEVICE T read_afresh(Place<T> place) { return place.wanted ? *(volatile T*)place.address : 0; }
template <class T> ATTNC_DEVICE void write_once(Place<T> place, T value) {
  if (place.wanted && thread() == 0) *place.address = value;
}

template <class T, class Layout, int WIDTH, class Source> ATTNC_DEVICE Tile<T, Layout> load(Source source) {
  constexpr int N = least(WIDTH, Layout::RUN);
  Tile<T, Layout> result;
  ATTNC_UNROLLED(r, Layout::HELD_ROWS) ATTNC_UNROLLED(c, Layout::HELD_COLUMNS / N) {
    auto word = *readable<Word<N * sizeof(T)>>(source(element<Layout>(r, c * N)));
    auto run = bit_cast<Run<T, N>>(word);
    ATTNC_UNROLLED(e, N) result.x[r][c * N + e] = run.x[e];
  }
  return result;
}

template <class T, class Layout, int WIDTH, class Destination, class Value>
ATTNC_DEVICE void store(Destination destination, Value value) {
  constexpr int N = least(WIDTH, Layout::RUN);
  if (Layout::is_copy()) return;
  ATTNC_UNROLLED(r, Layout::HELD_ROWS) ATTNC_UNROLLED(c, Layout::HELD_COLUMNS / N) {
    Run<T, N> run;
    ATTNC_UNROLLED(e, N) run.x[e] = value(element<Layout>(r, c * N + e));
    Place<T> place = destination(element<Layout>(r, c * N));
    if (place.wanted) *(Word<sizeof(run)>*)place.address = bit_cast<Word<sizeof(run)>>(run);
  }
}

// Rows are padded, so that a column lies in many banks.
template <class T, int ROWS_, int COLUMNS_> struct Shared {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, PITCH = COLUMNS + 16 / sizeof(T);
  static constexpr int BYTES = ROWS * PITCH * sizeof(T);
  char* lds;
  ATTNC_DEVICE T* address(int row, int column) const { return (T*)lds + row * PITCH + column; }
  ATTNC_DEVICE T operator()(int row, int column) const { return *address(row, column); }

  template <class Layout, class Value> ATTNC_DEVICE void write(Value value) const {
    store<T, Layout, 16 / sizeof(T)>([&](At at) { return always(address(at.row, at.column)); }, value);
  }
};

template <class T, class Layout, class Value> ATTNC_DEVICE auto share(char* lds, Value value) {
  Shared<T, Layout::ROWS, Layout::COLUMNS> copy{lds};
  barrier();
  copy.template write<Layout>(value);
  barrier();
  return copy;
}

// A loop's loads reach LDS ahead of their step, in one of two ways. `fetch(counter)` asks for one step's tiles.

// Each of two or more stages has a buffer, which copies fill past the registers.
template <int STAGES> struct ByCopies {
  template <class T, class Layout> struct Tiles {
    using Buffer = Shared<T, Layout::ROWS, Layout::COLUMNS>;
    char* lds;
    int filled = 0, taken = 0;

    ATTNC_DEVICE Buffer next(int& turn) {
      Buffer buffer{lds + turn * Buffer::BYTES};
      turn = turn == STAGES - 1 ? 0 : turn + 1;
      return buffer;
    }
    template <class Source> ATTNC_DEVICE void fetch(Source source) {
      Buffer buffer = next(filled);
      if (Layout::is_copy()) return;
      constexpr int N = Layout::RUN, RUNS = Layout::HELD_COLUMNS / N;
      decltype(source(At{})) places[Layout::HELD_ROWS][RUNS];  // an address may itself be loaded
      ATTNC_UNROLLED(r, Layout::HELD_ROWS) ATTNC_UNROLLED(c, RUNS) places[r][c] = source(element<Layout>(r, c * N));
      ATTNC_UNROLLED(r, Layout::HELD_ROWS) ATTNC_UNROLLED(c, RUNS) {
        start_copy(buffer.address(Layout::row(r), Layout::column(c * N)), places[r][c].address, places[r][c].wanted);
      }
    }
    ATTNC_DEVICE Buffer take() { return next(taken); }
  };

  template <class Fetch, class I> static ATTNC_DEVICE void prime(Fetch fetch, I start, I end, I step) {
    barrier();
    _Pragma("unroll 1") for (int n = 0; n < STAGES - 1; ++n) {
      if (end - start > n * step) fetch(start + n * step);
      close_copies();
    }
  }
  template <class Fetch, class I, class... All>
  static ATTNC_DEVICE void advance(Fetch fetch, I now, I end, I step, All&...) {
    await_copies<STAGES - 2>();
    barrier();
    if (end - now > (STAGES - 1) * step) fetch(now + (STAGES - 1) * step);
    close_copies();
  }
};

// There is one buffer, and the next step's tiles wait in registers.
struct ByRegisters {
  template <class T, class Layout> struct Tiles {
    static constexpr int N = Layout::RUN, RUNS = Layout::HELD_COLUMNS / N;
    char* lds;
    ui32 waiting[Layout::HELD_ROWS][RUNS][4] = {};

    template <class Source> ATTNC_DEVICE void fetch(Source source) {
      ATTNC_UNROLLED(r, Layout::HELD_ROWS) ATTNC_UNROLLED(c, RUNS) {
        auto* from = readable<Word<16>>(source(element<Layout>(r, c * N)));
        ATTNC_UNROLLED(e, 4) waiting[r][c][e] = from->x[e];  // copied whole, it would stay in memory
      }
    }
    ATTNC_DEVICE void land() {
      if (Layout::is_copy()) return;
      ATTNC_UNROLLED(r, Layout::HELD_ROWS) ATTNC_UNROLLED(c, RUNS) {
        auto* to = (Word<16>*)take().address(Layout::row(r), Layout::column(c * N));
        ATTNC_UNROLLED(e, 4) to->x[e] = waiting[r][c][e];
      }
    }
    ATTNC_DEVICE Shared<T, Layout::ROWS, Layout::COLUMNS> take() { return {lds}; }
  };

  template <class Fetch, class I> static ATTNC_DEVICE void prime(Fetch fetch, I start, I end, I) {
    if (start < end) fetch(start);
  }
  template <class Fetch, class I, class... All>
  static ATTNC_DEVICE void advance(Fetch fetch, I now, I end, I step, All&... tiles) {
    barrier();
    (tiles.land(), ...);
    barrier();
    if (end - now > step) fetch(now + step);
  }
};

// An open counter has a tag above the `bits` of its count, so that it can start in uninitialised memory.
ATTNC_DEVICE void open_counter(i64* counter, i64 found, int bits = 10) {
  ui64 tag = 0x7FA5C3E1FFB69C00 >> bits;
  if (thread() == 0 && ui64(found) >> bits != tag) swap_if((ui64*)counter, found, tag << bits);
}

// True in the last of `count` programs, which then sees what all have stored, and takes the tag off again.
ATTNC_DEVICE bool arrive(char* lds, i64* counter, i32 count) {
  release_stores();
  barrier();
  if (thread() == 0) {
    *lds = i32(add_in_order((ui64*)counter, 1) & 1023) == count - 1;
    if (*lds) *counter = 0;
  }
  barrier();
  bool is_last = uniform(*lds);
  if (is_last) acquire_stores();
  return is_last;
}

// Three bytes count the programs that have arrived, that have started, and that may not have waited.
ATTNC_DEVICE void check_in(i64* counter, i64 found) {
  open_counter(counter, found, 24);
  if (thread() == 0) add_relaxed((ui64*)counter, 1 << 8);
}

// Gives 0, 1 or 2, for nothing, a share or the whole. A program that has not started may never do so.
ATTNC_DEVICE i32 meet(char* lds, i64* place, i32 count) {
  release_stores();
  barrier();
  if (thread() == 0) {
    auto* counter = (ui64*)place;
    auto byte = [](ui64 word, int n) { return i32(word >> 8 * n & 255); };
    bool may_leave = byte(add_relaxed(counter, 0), 1) != count;
    ui64 seen = add_in_order(counter, (may_leave << 16) + 1);
    *lds = byte(seen, 1) == count;
    if (byte(seen, 0) == count - 1) {
      add_relaxed(counter, -(seen + (may_leave << 16) + 1));
      *lds = byte(seen, 2) ? 2 : 1;
    } else if (*lds) {
      while (seen && byte(seen, 0) != count) seen = add_relaxed(counter, 0);
      add_in_order(counter, 0);
    }
  }
  barrier();
  i32 duty = uniform(*lds);
  if (duty) acquire_stores();
  return duty;
}

}  // namespace attnc
