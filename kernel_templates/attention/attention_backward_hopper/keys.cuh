// The pass over keys, which sums grad_k and grad_v, and the bias's gradient, since only by now is delta exact.
#pragma once

#include "attention/attention_backward_hopper/stages.cuh"
#include "device/attention/bias_sums.cuh"
#include "device/gemm/epilogue.cuh"
#include "device/ptx/wgmma_shared.cuh"

/// A warpgroup's way through the stages of one item. Its keys and values wait in shared memory, behind the ring.
class KeySweep {
 public:
  WARPKILN_INLINE KeySweep(Stages& ring, const Shape::Inputs& in, const Items& items, float4* running_sums, u32 turn)
      : ring_(ring), in_(in), items_(items), running_sums_(running_sums), turn_(turn) {}

  WARPKILN_INLINE void run(u32 number, const Gradients& gradients) {
    const SweepItem item = items_[number];
    if (pass_over(ring_, items_, item)) return;
    u32 kept_bits[ROWS];
    int limits[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const Own own = items_.tokens(item, row);
      const Shape::Mask mask = in_.masks.of(own.index, in_.size);
      limits[row] = own.count > 0 ? mask.limit : 0;
      kept_bits[row] = own.upper < in_.size.keys ? mask.kept(own.upper) : 0;
    }
    if (in_.size.queries > 0) park_own_tokens();
    const int upper = items_.tokens(item, 0).upper;
#pragma unroll
    for (int at = 0; at < 2 * ROWS; ++at) {
      const int key = upper + at % 2 * 8;
      KeyRow<Shape>& row = rows_[at / 2];
      row.present[at % 2] = key < limits[at / 2];
      row.kept[at % 2] = row.present[at % 2] && (kept_bits[at / 2] >> key % 32 & 1) != 0;
    }
    const RunningSums bias_sums(running_sums_, in_.size.queries, items_.sums_of(item));
    if (FOLDS && in_.size.queries > 0 && __any_sync(~0U, folded_note(turn_) != 0)) {
      sweep_folded(bias_sums);
    } else {
      sweep_plain(bias_sums);
    }
    store(items_[number], gradients);
  }

 private:
  using GroupTile = SnugTile<T, kWarpgroupRows, PADDED_D>;
  static constexpr int kAcross = PADDED_D / Piece<T>::kSize;
  static constexpr int kPieces = 16 * kAcross / 32;
  enum Side { kKeys, kValues };

  static WARPKILN_INLINE GroupTile own_part(OwnTile tile) { return GroupTile{tile.address}[warp_id() / 4]; }
  WARPKILN_INLINE GroupTile parked(int row, int side) const { return {parked_ + (2 * row + side) * OwnTile::kBytes}; }

  /// A lane's share of its warp's 16 tokens.
  static WARPKILN_INLINE int token_of(int piece) {
    return threadIdx.x / 32 % 4 * 16 + (32 * piece + lane_id()) / kAcross;
  }
  static WARPKILN_INLINE int channel() { return lane_id() % kAcross * Piece<T>::kSize; }
  static WARPKILN_INLINE Piece<T>& piece_of(GroupTile tile, int piece) {
    return shared_at<Piece<T>>(tile.at(token_of(piece), channel()));
  }

  /// The gradients leave through the places of the keys and values, in whole pieces.
  WARPKILN_INLINE void store(SweepItem item, const Gradients& gradients) {
    sync_group<kWarpgroupThreads>(1 + warp_id() / 4);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      rows_[row].finish(in_.scale);
      stage_output<false>(parked(row, kKeys), rows_[row].grad_k, threadIdx.x / 32 % 4 * 16, 0);
      stage_output<false>(parked(row, kValues), rows_[row].grad_v, threadIdx.x / 32 % 4 * 16, 0);
    }
    __syncwarp();
#pragma unroll
    for (int at = 0; at < 2 * kPieces; ++at) {
      const Heads<T>& out = at / kPieces == kKeys ? gradients.first : gradients.second;
      const int key = item.first_token + warp_id() / 4 * kWarpgroupRows + token_of(at % kPieces);
      const bool exists = out.data != nullptr && key < in_.size.keys && channel() < D;
      T* first = out.at(item.index, key) + channel();
      Piece<T> pieces[ROWS];
#pragma unroll
      for (int row = 0; row < ROWS; ++row) pieces[row] = piece_of(parked(row, at / kPieces), at % kPieces);
#pragma unroll
      for (int row = 0; row < ROWS; ++row)
        pieces[row].store_if(exists && item.index.row + row < in_.size.rows, first + row * out.row_stride);
    }
  }

  WARPKILN_INLINE void park_own_tokens() {
    __syncwarp();
#pragma unroll 1
    for (int row = 0; row < ROWS; ++row) {
      const OwnTile own{ring_.acquire()};
      Piece<T> pieces[2 * kPieces];
#pragma unroll
      for (int at = 0; at < 2 * kPieces; ++at) pieces[at] = piece_of(own_part(own[at / kPieces]), at % kPieces);
#pragma unroll
      for (int at = 0; at < 2 * kPieces; ++at) piece_of(parked(row, at / kPieces), at % kPieces) = pieces[at];
      fence_async_proxy();
      ring_.release();
    }
    sync_group<kWarpgroupThreads>(1 + warp_id() / 4);
  }

  /// k q^T or v grad_o^T. It is not yet committed.
  WARPKILN_INLINE void start_product(Shape::Logits& sums, Side side, Stage stage, int row) const {
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      wgmma_from_shared<T, false, false>(sums, wgmma_descriptor<false>(parked(row, side), step),
                                         wgmma_descriptor<false>(stage.first(row)[side], step), step > 0);
    }
  }

  static WARPKILN_INLINE void read_bias_of(Shape::Logits& bias, Stage stage) {
    read_bias<Shape, true>(bias, stage.bias(), threadIdx.x / 32 * 16);
  }

  /// What masked keys have may be anything.
  WARPKILN_INLINE void add_kept(Shape::Logits& total, const Shape::Logits& grads, int row) const {
    const bool(&kept)[2] = rows_[row].kept;
    // Without a branch, ptxas puts the additions of all rows last, and spills their terms.
    if (!__any_sync(~0U, kept[0] || kept[1])) return;
#pragma unroll
    for (int index = 0; index < SUMS_BIAS * TILE / 2; ++index) {
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p add.f32 %0, %0, %1; }"
                   : "+f"(total[index])
                   : "f"(grads[index]), "r"(u32{kept[half_of_sum(index)]}));
    }
  }

  WARPKILN_INLINE void end_tile(const RunningSums& bias_sums, int met, const Shape::Logits& grad_bias) const {
    if constexpr (SUMS_BIAS)
      bias_sums.add(items_.streamed_token(turn_ % 2 != 0, met), grad_bias, OWNS_SUMS && turn_ == 0);
  }

  WARPKILN_INLINE void finish_sums() {
#pragma unroll
    for (auto& row : rows_) Product::finish(row.grad_k, row.grad_v);
  }

  WARPKILN_INLINE void sweep_plain(const RunningSums& bias_sums) {
#pragma unroll 1
    for (int met = 0; met < in_.size.queries; met += TILE) {
      const Stage stage{ring_.acquire()};
      Shape::Logits grad_bias = {};
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        Shape::Logits sums, grads, bias;
        start_product(sums, kKeys, stage, row);
        start_product(grads, kValues, stage, row);
        wgmma_commit();
        Product::finish(sums, grads);
        read_bias_of(bias, stage);
        rows_[row].weigh(sums, grads, bias, in_.scale, stage.statistics(row));
        add_kept(grad_bias, grads, row);
        rows_[row].start_sums(sums, grads, stage.first(row), stage.second(row));
      }
      end_tile(bias_sums, met, grad_bias);
      finish_sums();
      ring_.release();
    }
  }

  /// Each of a row's two products starts as soon as that of the row before has been read, so the matrix cores work
  /// beside the exponentials. Masked keys have no weight here, so what they sum is dropped at the end.
  WARPKILN_INLINE void sweep_folded(const RunningSums& bias_sums) {
    const FoldSelector selectors[] = {FoldSelector(kKeys), FoldSelector(kValues)};
    Shape::Logits sums, grads, bias;
    // Nothing that has an operand in registers may be running at a branch, so this half comes after that.
    const auto complete_products = [&](Stage stage, int row) {
      wgmma_begin();
      selectors[kKeys].start_adding(sums, stage.statistics(row));
      wgmma_commit();
      start_product(grads, kValues, stage, row);
      selectors[kValues].start_adding(grads, stage.statistics(row));
      wgmma_commit();
    };
    Stage stage{ring_.acquire()};
    start_product(sums, kKeys, stage, 0);
    complete_products(stage, 0);
    read_bias_of(bias, stage);
    Product::finish(sums, grads);
#pragma unroll 1
    for (int met = 0; met < in_.size.queries; met += TILE) {
      const bool is_last = met + TILE >= in_.size.queries;
      const Stage next = is_last ? stage : Stage{ring_.acquire()};
      Shape::Logits grad_bias = {};
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        const Stage following = row + 1 < ROWS ? stage : next;
        Shape::Logits weights, grad_logits;
        if (row > 0) Product::finish<3>(sums);
#pragma unroll
        for (int index = 0; index < TILE / 2; ++index)
          weights[index] = fmaf(sums[index], in_.scale * kLog2E, bias[index]);
        pin_registers(weights);
        start_product(sums, kKeys, following, (row + 1) % ROWS);
        wgmma_commit();
#pragma unroll
        for (float& weight : weights) weight = fast_exp2(weight);
        pin_registers(weights);
        if (row > 0) Product::finish<1>(grads);
#pragma unroll
        for (int index = 0; index < TILE / 2; ++index) grad_logits[index] = weights[index] * grads[index];
        add_kept(grad_bias, grad_logits, row);
        if (row == ROWS - 1) end_tile(bias_sums, met, grad_bias);
        complete_products(following, (row + 1) % ROWS);
        rows_[row].start_sums(weights, grad_logits, stage.first(row), stage.second(row));
      }
      read_bias_of(bias, next);
      pin_registers(bias);
      Product::finish(sums, grads);
      finish_sums();
      ring_.release(is_last ? 0 : 1);
      stage = next;
    }
#pragma unroll
    for (int at = 0; at < 2 * ROWS; ++at) rows_[at / 2].present[at % 2] = rows_[at / 2].kept[at % 2];
  }

  Stages& ring_;
  const Shape::Inputs& in_;
  const Items& items_;
  float4* running_sums_;
  u32 turn_;
  u32 parked_ = own_part({shared_base() + PARKED_OFFSET}).address;
  KeyRow<Shape> rows_[ROWS];
};
