// kernellab bench gemm examples/vulkan/matmul.mlir --dtype f32
//
// Each group computes 16 x 16 elements. It walks along k, and at each step brings one tile of a and
// one of b into shared memory, so that each element is read from memory once a group, not 16 times.
!matrix = memref<?x?xf32>
!tile = memref<16x16xf32, #gpu.address_space<workgroup>>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    // An element, or zero outside the matrix.
    func.func private @padded(%from: !matrix, %row: index, %column: index) -> f32 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rows = memref.dim %from, %c0 : !matrix
      %columns = memref.dim %from, %c1 : !matrix
      %has_row = arith.cmpi ult, %row, %rows : index
      %has_column = arith.cmpi ult, %column, %columns : index
      %inside = arith.andi %has_row, %has_column : i1
      %value = scf.if %inside -> f32 {
        %loaded = memref.load %from[%row, %column] : !matrix
        scf.yield %loaded : f32
      } else {
        %zero = arith.constant 0.0 : f32
        scf.yield %zero : f32
      }
      return %value : f32
    }

    gpu.func @matmul(%a: !matrix, %b: !matrix, %c: !matrix)
        workgroup(%a_tile: !tile, %b_tile: !tile) kernel {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c16 = arith.constant 16 : index
      %zero = arith.constant 0.0 : f32
      %m = memref.dim %c, %c0 : !matrix
      %n = memref.dim %c, %c1 : !matrix
      %k = memref.dim %a, %c1 : !matrix
      %x = gpu.thread_id x
      %y = gpu.thread_id y
      %column = gpu.global_id x
      %row = gpu.global_id y

      %sum = scf.for %start = %c0 to %k step %c16 iter_args(%so_far = %zero) -> f32 {
        %a_column = arith.addi %start, %x : index
        %b_row = arith.addi %start, %y : index
        %from_a = func.call @padded(%a, %row, %a_column) : (!matrix, index, index) -> f32
        %from_b = func.call @padded(%b, %b_row, %column) : (!matrix, index, index) -> f32
        memref.store %from_a, %a_tile[%y, %x] : !tile
        memref.store %from_b, %b_tile[%y, %x] : !tile
        gpu.barrier
        %further = scf.for %i = %c0 to %c16 step %c1 iter_args(%partial = %so_far) -> f32 {
          %left = memref.load %a_tile[%y, %i] : !tile
          %right = memref.load %b_tile[%i, %x] : !tile
          %next = math.fma %left, %right, %partial : f32
          scf.yield %next : f32
        }
        gpu.barrier
        scf.yield %further : f32
      }

      %has_row = arith.cmpi ult, %row, %m : index
      %has_column = arith.cmpi ult, %column, %n : index
      %inside = arith.andi %has_row, %has_column : i1
      scf.if %inside {
        memref.store %sum, %c[%row, %column] : !matrix
      }
      gpu.return
    }
  }

  func.func @main(%a: !matrix, %b: !matrix, %c: !matrix) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c16 = arith.constant 16 : index
    %m = memref.dim %c, %c0 : !matrix
    %n = memref.dim %c, %c1 : !matrix
    %across = affine.apply affine_map<(n) -> (n ceildiv 16)>(%n)
    %down = affine.apply affine_map<(m) -> (m ceildiv 16)>(%m)
    gpu.launch_func @kernels::@matmul blocks in (%across, %down, %c1) threads in (%c16, %c16, %c1)
        args(%a : !matrix, %b : !matrix, %c : !matrix)
    return
  }
}
