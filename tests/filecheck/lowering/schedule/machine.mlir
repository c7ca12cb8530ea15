// RUN: actc-opt %s --pass-pipeline=form-stages,fuse-stages,outline-kernels,choose-schedule | filecheck %s
// RUN: env ACTC_MACHINE=l1=65536,l2=2097152 actc-opt %s --pass-pipeline=form-stages,fuse-stages,outline-kernels,choose-schedule | filecheck %s --check-prefix=LARGE
// RUN: env ACTC_MACHINE=thread_cost=1000000000 actc-opt %s --pass-pipeline=form-stages,fuse-stages,outline-kernels,choose-schedule | filecheck %s --check-prefix=SERIAL
// The tile, the prefetching and the use of threads follow the machine.

// CHECK:      #act.schedule<tile 8, threads 8, stream 131072>
// LARGE:      #act.schedule<tile 16, threads 16, stream 524288>
// SERIAL-NOT: threads
func.func @softmax(%x: !arr.array<f32[1000, 128]>) -> !arr.array<f32[1000, 128]> {
  %e = act.exp %x : !arr.array<f32[1000, 128]>
  %sum = arr.reduce %e kind(add) axes(1) : !arr.array<f32[1000]>
  %spread = arr.gather %sum map([i0]) : !arr.array<f32[1000, 128]>
  %y = act.divide %e, %spread : !arr.array<f32[1000, 128]>
  func.return %y : !arr.array<f32[1000, 128]>
}
