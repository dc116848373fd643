/* Calls a callback as CUPTI does, with the structs of NVIDIA's own headers. */
#include <cupti.h>

static CUpti_CallbackFunc receive;
static CUresult status;

void subscribe(CUpti_CallbackFunc callback) { receive = callback; }

static void stop(CUpti_ApiCallbackSite site, int id, const char *name, const void *parameters) {
  CUpti_CallbackData data = {.callbackSite = site, .functionName = name, .symbolName = "gather",
                             .functionParams = parameters, .functionReturnValue = &status};
  receive(0, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
}
#define ENTER(f, p) stop(CUPTI_API_ENTER, CUPTI_DRIVER_TRACE_CBID_##f, #f, p)
#define LEAVE(f, p) stop(CUPTI_API_EXIT, CUPTI_DRIVER_TRACE_CBID_##f, #f, p)
#define CALL(f, p) (ENTER(f, p), LEAVE(f, p))

static void show_cubin(void) {
  CUpti_ModuleResourceData module = {.cubinSize = 3, .pCubin = "a\0b"};
  CUpti_ResourceData resource = {.resourceDescriptor = &module};
  receive(0, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_PROFILED, &resource);
}
#define LAUNCH(f, p) (ENTER(f, p), show_cubin(), LEAVE(f, p))

void begin_graph(void) { CALL(cuStreamBeginCapture_v2, 0); }
void end_graph(void) { CALL(cuStreamEndCapture, 0); }

static struct { long rows, out; int n; } values = {11, 22, 33};
static void *listed[] = {&values.rows, &values.out, &values.n};
#define SIZES (CUfunction)77, 1, 2, 3, 4, 5, 6, 99

void launch_listed(void) {
  cuLaunchKernel_params parameters = {SIZES, (CUstream)88, listed, 0};
  LAUNCH(cuLaunchKernel, &parameters);
}

void launch_cooperative(void) {
  cuLaunchCooperativeKernel_ptsz_params parameters = {SIZES, 0, listed};
  LAUNCH(cuLaunchCooperativeKernel_ptsz, &parameters);
}

void launch_packed(void) {
  size_t size = 20;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &values,
                   CU_LAUNCH_PARAM_END};
  CUlaunchAttribute attributes[] = {
      {.id = CU_LAUNCH_ATTRIBUTE_IGNORE},
      {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {1, 2, 1}},
      {.id = CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW},
      {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = -3}};
  CUlaunchConfig config = {1, 2, 3, 4, 5, 6, 99, (CUstream)88, attributes, 4};
  cuLaunchKernelEx_params parameters = {&config, (CUfunction)77, 0, extra};
  LAUNCH(cuLaunchKernelEx, &parameters);
}
