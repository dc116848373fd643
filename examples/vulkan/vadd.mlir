// kernellab bench add examples/vulkan/vadd.mlir
//
// An add is bound by memory, so what counts is how many bytes are in flight. Each thread loads four
// elements before it stores any, and neighbouring threads take neighbouring elements.
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @vadd(%a: memref<?xf32>, %b: memref<?xf32>, %sum: memref<?xf32>, %n: index) kernel {
      %c1 = arith.constant 1 : index
      %c256 = arith.constant 256 : index
      %c1024 = arith.constant 1024 : index
      %group = gpu.block_id x
      %thread = gpu.thread_id x
      %first = arith.muli %group, %c1024 : index
      %last = arith.subi %n, %c1 : index

      %i0 = arith.addi %first, %thread : index
      %i1 = arith.addi %i0, %c256 : index
      %i2 = arith.addi %i1, %c256 : index
      %i3 = arith.addi %i2, %c256 : index
      // Threads past the end do the last element again, which needs no branch.
      %j0 = arith.minui %i0, %last : index
      %j1 = arith.minui %i1, %last : index
      %j2 = arith.minui %i2, %last : index
      %j3 = arith.minui %i3, %last : index

      %a0 = memref.load %a[%j0] : memref<?xf32>
      %a1 = memref.load %a[%j1] : memref<?xf32>
      %a2 = memref.load %a[%j2] : memref<?xf32>
      %a3 = memref.load %a[%j3] : memref<?xf32>
      %b0 = memref.load %b[%j0] : memref<?xf32>
      %b1 = memref.load %b[%j1] : memref<?xf32>
      %b2 = memref.load %b[%j2] : memref<?xf32>
      %b3 = memref.load %b[%j3] : memref<?xf32>
      %s0 = arith.addf %a0, %b0 : f32
      %s1 = arith.addf %a1, %b1 : f32
      %s2 = arith.addf %a2, %b2 : f32
      %s3 = arith.addf %a3, %b3 : f32
      memref.store %s0, %sum[%j0] : memref<?xf32>
      memref.store %s1, %sum[%j1] : memref<?xf32>
      memref.store %s2, %sum[%j2] : memref<?xf32>
      memref.store %s3, %sum[%j3] : memref<?xf32>
      gpu.return
    }
  }

  func.func @add(%a: memref<?xf32>, %b: memref<?xf32>, %sum: memref<?xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c256 = arith.constant 256 : index
    %c1024 = arith.constant 1024 : index
    %n = memref.dim %a, %c0 : memref<?xf32>
    %groups = arith.ceildivui %n, %c1024 : index
    gpu.launch_func @kernels::@vadd blocks in (%groups, %c1, %c1) threads in (%c256, %c1, %c1)
        args(%a : memref<?xf32>, %b : memref<?xf32>, %sum : memref<?xf32>, %n : index)
    return
  }
}
