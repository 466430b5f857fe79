// A matrix product, block by block on the matrix cores.

namespace attnc {

// A left operand that lies in LDS.
template <class T, class Layout, int ROWS, int DEPTH>
ATTNC_DEVICE auto left_block(Shared<T, ROWS, DEPTH> lhs, int m, int k) {
  return matrix::read_left<lhs.PITCH>(lhs.address(Layout::first_row() + 16 * m, 16 * k));
}

// One that is given element by element. Those of f32 are rounded to T.
template <class T, class Layout, class Value> ATTNC_DEVICE auto left_block(Value lhs, int m, int k) {
  matrix::Block<decltype(lhs(At{}))> block;
  ATTNC_UNROLLED(r, matrix::ROWS) ATTNC_UNROLLED(c, matrix::COLUMNS) {
    int held = m * matrix::ROWS + r;
    block.x[r][c] = lhs(At{held, k * matrix::COLUMNS + c, Layout::row(held), 16 * k + matrix::column(c)});
  }
  return matrix::left<T>(block);
}

// lhs x rhs + sum, or with the transpose of rhs.
template <bool TRANSPOSED, class Left, class T, int ROWS, int COLUMNS, class Layout>
ATTNC_DEVICE Tile<f32, Layout> dot(Left lhs, Shared<T, ROWS, COLUMNS> rhs, Tile<f32, Layout> sum) {
  constexpr int R = matrix::ROWS, C = matrix::COLUMNS;
  ATTNC_UNROLLED(k, (TRANSPOSED ? COLUMNS : ROWS) / 16) {
    decltype(left_block<T, Layout>(lhs, 0, 0)) a[Layout::ROW_BLOCKS];
    ATTNC_UNROLLED(m, Layout::ROW_BLOCKS) a[m] = left_block<T, Layout>(lhs, m, k);
    ATTNC_UNROLLED(n, Layout::COLUMN_BLOCKS) {
      int column = Layout::first_column() + 16 * n;
      auto b = matrix::read_right<TRANSPOSED, rhs.PITCH>(TRANSPOSED ? rhs.address(column, 16 * k)
                                                                    : rhs.address(16 * k, column));
      ATTNC_UNROLLED(m, Layout::ROW_BLOCKS) {
        matrix::Block<f32> block;
        ATTNC_UNROLLED(r, R) ATTNC_UNROLLED(c, C) block.x[r][c] = sum.x[m * R + r][n * C + c];
        matrix::multiply<T>(a[m], b, block);
        ATTNC_UNROLLED(r, R) ATTNC_UNROLLED(c, C) sum.x[m * R + r][n * C + c] = block.x[r][c];
      }
    }
  }
  return sum;
}

}  // namespace attnc
