// Tiles in registers: which thread holds which element, and reductions.
//
// A layout gives each thread HELD_ROWS x HELD_COLUMNS elements. A vector is a tile of one column, and has
// its rows where the matrices of the same kind and height have theirs. Spare threads hold copies.

namespace attnc {

ATTNC_DEVICE ui32 wave() { return uniform(thread() / LANES); }

// As the matrix cores want it. Each wave has a strip of rows. With `SPLIT`, spare waves divide the columns.
template <int ROWS_, int COLUMNS_, int WAVES_, bool SPLIT = false> struct Fragments {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, WAVES = WAVES_;
  static constexpr int DOWN = least(WAVES, ROWS / 16), ACROSS = SPLIT ? least(WAVES / DOWN, COLUMNS / 16) : 1;
  static constexpr int ROW_BLOCKS = ROWS / 16 / DOWN, COLUMN_BLOCKS = COLUMNS / 16 / ACROSS;
  static constexpr int HELD_ROWS = ROW_BLOCKS * matrix::ROWS;
  static constexpr int HELD_COLUMNS = greatest(COLUMN_BLOCKS * matrix::COLUMNS, 1);
  static constexpr int RUN = least(matrix::RUN, COLUMNS);
  static constexpr int ROW_LANES = matrix::ROW_LANES, ROW_LANE_STEP = matrix::ROW_LANE_STEP;

  static ATTNC_DEVICE int first_row() { return wave() % DOWN * (ROWS / DOWN); }
  static ATTNC_DEVICE int first_column() { return wave() / DOWN % ACROSS * (COLUMNS / ACROSS); }
  static ATTNC_DEVICE int row(int r) { return first_row() + r / matrix::ROWS * 16 + matrix::row(r % matrix::ROWS); }
  static ATTNC_DEVICE int column(int c) {
    return COLUMNS == 1 ? 0 : first_column() + c / matrix::COLUMNS * 16 + matrix::column(c % matrix::COLUMNS);
  }
  static ATTNC_DEVICE bool is_copy() {
    return (DOWN * ACROSS < WAVES && wave() >= DOWN * ACROSS) || (COLUMNS == 1 && matrix::column(0) > 0);
  }
};

// `SIDE_BY_SIDE` neighbouring lanes share a row, and take turns with runs of up to `LONGEST` columns.
template <int ROWS_, int COLUMNS_, int WAVES_, int SIDE_BY_SIDE, int LONGEST> struct Grid {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, WAVES = WAVES_;
  static constexpr int ROW_LANES = least(SIDE_BY_SIDE, COLUMNS), ROW_LANE_STEP = 1;
  static constexpr int AT_ONCE = WAVES * LANES / SIDE_BY_SIDE;
  static constexpr int HELD_ROWS = greatest(ROWS / AT_ONCE, 1), HELD_COLUMNS = COLUMNS / ROW_LANES;
  static constexpr int RUN = least(LONGEST, HELD_COLUMNS);

  static ATTNC_DEVICE int row(int r) { return int(thread() / SIDE_BY_SIDE % least(AT_ONCE, ROWS)) + r * AT_ONCE; }
  static ATTNC_DEVICE int column(int c) {
    return int(thread() % ROW_LANES) * RUN + (c / RUN * RUN * ROW_LANES + c % RUN);
  }
  static ATTNC_DEVICE bool is_copy() {
    return thread() / SIDE_BY_SIDE % AT_ONCE >= ROWS || thread() % SIDE_BY_SIDE >= ROW_LANES;
  }
};

// For tiles that meet no product. With one wave, every wave of the program holds the whole tile.
template <int ROWS, int COLUMNS, int WAVES>
using Spread = Grid<ROWS, COLUMNS, WAVES, greatest(least(WAVES * LANES / ROWS, LANES), 1), 4>;
// For tiles on their way to LDS.
template <int ROWS, int COLUMNS, int WAVES, int RUN>
using Chunks = Grid<ROWS, COLUMNS, WAVES, least(COLUMNS / RUN, LANES), RUN>;

// An element: its place among a thread's registers, and in the tile.
struct At { int r, c, row, column; };
template <class Layout> ATTNC_DEVICE At element(int r, int c) { return {r, c, Layout::row(r), Layout::column(c)}; }

template <class T, class Layout> struct Tile {
  T x[Layout::HELD_ROWS][Layout::HELD_COLUMNS];
  ATTNC_DEVICE T operator[](At at) const { return x[at.r][Layout::COLUMNS == 1 ? 0 : at.c]; }
};

template <class T, class Layout, class Value> ATTNC_DEVICE Tile<T, Layout> tile(Value value) {
  Tile<T, Layout> result;
  ATTNC_UNROLLED(r, Layout::HELD_ROWS) ATTNC_UNROLLED(c, Layout::HELD_COLUMNS) {
    result.x[r][c] = value(element<Layout>(r, c));
  }
  return result;
}

enum Reduction { SUM, MIN, MAX };

template <Reduction KIND, class T> ATTNC_DEVICE T combine(T a, T b) {
  if constexpr (KIND == SUM) return a + b;
  else if constexpr (SAME<T, f32> || SAME<T, f64>) return KIND == MAX ? maxnum(a, b) : -maxnum(-a, -b);
  else return KIND == MAX ? greatest(a, b) : least(a, b);
}

// Applies what works on 32 bits to a number of 32 or 64.
template <class T, class Change> ATTNC_DEVICE T by_words(T x, Change change) {
  auto words = bit_cast<Run<ui32, sizeof(T) / 4>>(x);
  ATTNC_UNROLLED(n, int(sizeof(T) / 4)) words.x[n] = change(words.x[n]);
  return bit_cast<T>(words);
}
template <class T> ATTNC_DEVICE T from_lane(T x, int flipped) {
  return by_words(x, [=](ui32 word) { return exchange(word, flipped); });
}

template <Reduction KIND, int COUNT, int STEP, class T> ATTNC_DEVICE T across_lanes(T x) {
  if constexpr (COUNT == 1) return x;
  else return across_lanes<KIND, COUNT / 2, 2 * STEP>(combine<KIND>(x, from_lane(x, STEP)));
}

// One number for each row of a matrix. A row never spans waves.
template <Reduction KIND, class T, class Rows, class Layout, class Value>
ATTNC_DEVICE Tile<T, Rows> reduce_rows(Value value) {
  Tile<T, Rows> result;
  ATTNC_UNROLLED(r, Layout::HELD_ROWS) {
    T x = value(element<Layout>(r, 0));
    ATTNC_UNROLLED(c, Layout::HELD_COLUMNS - 1) x = combine<KIND, T>(x, value(element<Layout>(r, c + 1)));
    result.x[r][0] = across_lanes<KIND, Layout::ROW_LANES, Layout::ROW_LANE_STEP>(x);
  }
  return result;
}

// One number for a vector, in every thread. `lds` has room for one from each wave.
template <Reduction KIND, class T, class Layout, class Value> ATTNC_DEVICE T reduce(char* lds, Value value) {
  T x = value(element<Layout>(0, 0));
  ATTNC_UNROLLED(r, Layout::HELD_ROWS - 1) x = combine<KIND, T>(x, value(element<Layout>(r + 1, 0)));
  x = across_lanes<KIND, LANES, 1>(KIND == SUM && Layout::is_copy() ? T(0) : x);
  if constexpr (Layout::WAVES > 1) {
    T* parts = (T*)lds;
    barrier();
    if (lane() == 0) parts[thread() / LANES] = x;
    barrier();
    x = parts[0];
    ATTNC_UNROLLED(w, Layout::WAVES - 1) x = combine<KIND>(x, parts[w + 1]);
  }
  return by_words(x, [](ui32 word) { return uniform(word); });
}

template <class T, class Layout, class Value> ATTNC_DEVICE Tile<T, Layout> cumulative_sum(Value value) {
  static_assert(Layout::WAVES == 1);
  Tile<T, Layout> result;
  T before = 0;
  ATTNC_UNROLLED(r, Layout::HELD_ROWS) {
    T total = value(element<Layout>(r, 0));
    result.x[r][0] = before + total;
    _Pragma("unroll") for (int step = LANES / Layout::AT_ONCE; step < LANES; step *= 2) {
      T other = from_lane(total, step);
      result.x[r][0] += lane() & step ? other : T(0);
      total += other;
    }
    before += total;
  }
  return result;
}

}  // namespace attnc
