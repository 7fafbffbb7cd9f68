/* The parts of libtorch that the call path uses, found at run time.
 *
 * Tensors are read through DLPack's exchange API, and made and threaded through torch's stable C
 * ABI. Neither can make a resizable tensor over memory of ours or tell a lazily negated tensor, so
 * a few C++ functions are called too. A mangled name fixes a function's parameters; torch_load
 * checks the layouts that it does not fix. */
#include "client/python/native/torch_api.h"

#include "client/python/native/frame.h"
#include "client/python/native/heap.h"

#include <dlfcn.h>
#include <pthread.h>

/* at::Tensor. The padding makes C return it in memory, as C++ does. */
typedef struct {
    void *implementation;
    void *padding[2];
} Tensor;

/* c10::IntArrayRef */
typedef struct {
    const int64_t *items;
    size_t count;
} IntArray;

/* c10::DataPtr */
typedef struct {
    void *data;
    void (*deleter)(void *context);
    void *context;
    int8_t device_type;
    int8_t device_index;
} DataPointer;

/* c10::Allocator */
typedef struct Allocator Allocator;
typedef struct {
    intptr_t offset_to_top;
    const void *type_info;
} VirtualPrefix;
typedef struct {
    void (*destructors[2])(Allocator *self);
    DataPointer (*allocate)(Allocator *self, size_t bytes);
    void (*others[8])(void); /* Three today. */
} VirtualFunctions;
struct Allocator {
    const VirtualFunctions *functions;
};

/* DLPackExchangeAPI, which the system's DLPack may be too old to have. */
typedef struct {
    uint32_t major_version;
    uint32_t minor_version;
    void *previous;
    void (*unused[3])(void);
    int (*read)(void *object, DLTensor *tensor);
} ExchangeApi;

typedef void RangeFunction(int64_t begin, int64_t end, void *context);

static struct {
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, RangeFunction *function,
                            void *context);
    int32_t (*get_num_threads)(uint32_t *count);
    int32_t (*empty_strided)(int64_t rank, const int64_t *sizes, const int64_t *strides,
                             int32_t dtype, int32_t device, int32_t index, Tensor **tensor);
    int32_t (*from_blob)(void *data, int64_t rank, const int64_t *sizes, const int64_t *strides,
                         int64_t offset, int32_t dtype, int32_t device, int32_t index,
                         Tensor **tensor);
    int32_t (*get_data_ptr)(Tensor *tensor, void **data);
    int32_t (*delete_tensor)(Tensor *tensor);

    PyObject *(*move_to_python)(Tensor *tensor);
    bool (*is_neg)(const void *tensor);
    Allocator *(*default_allocator)(void);
    Tensor (*empty_with_allocator)(IntArray sizes, IntArray strides, Allocator *allocator,
                                   uint64_t keys, int8_t dtype);

    int32_t dtypes[KILN_DTYPE_COUNT];
    uint64_t cpu_keys;
    const ExchangeApi *exchange;
    PyTypeObject *tensor_type;
} torch;

enum {
    CPU_TYPE = 0,
    CPU_INDEX = -1
};

static const struct {
    const char *name;
    void *function;
} symbols[] = {
    {"torch_parallel_for", &torch.parallel_for},
    {"torch_get_num_threads", &torch.get_num_threads},
    {"aoti_torch_empty_strided", &torch.empty_strided},
    {"aoti_torch_create_tensor_from_blob", &torch.from_blob},
    {"aoti_torch_get_data_ptr", &torch.get_data_ptr},
    {"aoti_torch_delete_tensor_object", &torch.delete_tensor},
    {"_Z16THPVariable_WrapON2at10TensorBaseE", &torch.move_to_python},
    {"_ZN2at6native6is_negERKNS_6TensorE", &torch.is_neg},
    {"_ZN3c1022GetDefaultCPUAllocatorEv", &torch.default_allocator},
    {"_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_"
     "14DispatchKeySetENS1_10ScalarTypeE",
     &torch.empty_with_allocator},
};

static const char *const dtype_symbols[KILN_DTYPE_COUNT] = {
    [KILN_BOOL] = "aoti_torch_dtype_bool",     [KILN_U8] = "aoti_torch_dtype_uint8",
    [KILN_I8] = "aoti_torch_dtype_int8",       [KILN_U16] = "aoti_torch_dtype_uint16",
    [KILN_I16] = "aoti_torch_dtype_int16",     [KILN_U32] = "aoti_torch_dtype_uint32",
    [KILN_I32] = "aoti_torch_dtype_int32",     [KILN_U64] = "aoti_torch_dtype_uint64",
    [KILN_I64] = "aoti_torch_dtype_int64",     [KILN_F16] = "aoti_torch_dtype_float16",
    [KILN_BF16] = "aoti_torch_dtype_bfloat16", [KILN_F32] = "aoti_torch_dtype_float32",
    [KILN_F64] = "aoti_torch_dtype_float64",
};

/* ---- Reading ---- */

/* A Python tensor holds its at::Tensor right after the object's header. */
static const void *tensor_in(const PyObject *object) {
    return object + 1;
}

bool torch_read(PyObject *object, KilnView *view) {
    DLTensor tensor;
    KilnDType dtype;
    if (!PyObject_TypeCheck(object, torch.tensor_type)) {
        return false;
    }
    if (torch.exchange->read(object, &tensor) != 0) {
        PyErr_Clear();
        return false;
    }
    if (tensor.device.device_type != kDLCPU || !kiln_dtype_from_dlpack(tensor.dtype, &dtype) ||
        torch.is_neg(tensor_in(object))) {
        return false;
    }
    *view = view_of_dlpack(&tensor, dtype);
    return view->data || element_count(view->rank, view->sizes) == 0;
}

/* ---- Making ---- */

/* torch's default allocator, except that it hands out `next_block` if there is one. Each output
 * thus has a storage of its own and of the exact size, which can be resized, shared or exported
 * like any other, and whose memory goes back to the heap when torch lets go of it. */
static struct {
    VirtualPrefix prefix;
    VirtualFunctions functions;
} heap_allocator_table;
static Allocator heap_allocator = {&heap_allocator_table.functions};
static _Thread_local void *next_block;

static DataPointer allocate_storage(Allocator *Py_UNUSED(self), size_t bytes) {
    void *block = next_block;
    if (!block) {
        Allocator *fallback = torch.default_allocator();
        return fallback->functions->allocate(fallback, bytes);
    }
    next_block = NULL;
    return (DataPointer){block, heap_free, block, CPU_TYPE, CPU_INDEX};
}

static PyObject *wrap_handle(Tensor *handle) {
    PyObject *object = torch.move_to_python(handle);
    torch.delete_tensor(handle);
    return object;
}

PyObject *torch_new(KilnDType dtype, int rank, const KilnLayout *layout, void **data) {
    *data = layout->bytes >= HEAP_WORTHWHILE_BYTES ? heap_allocate(layout->bytes) : NULL;
    if (*data) {
        next_block = *data;
        Tensor tensor = torch.empty_with_allocator(
            (IntArray){layout->sizes, (size_t)rank}, (IntArray){layout->strides, (size_t)rank},
            &heap_allocator, torch.cpu_keys, (int8_t)torch.dtypes[dtype]);
        return torch.move_to_python(&tensor);
    }
    Tensor *handle;
    if (torch.empty_strided(rank, layout->sizes, layout->strides, torch.dtypes[dtype], CPU_TYPE,
                            CPU_INDEX, &handle) != 0) {
        return PyErr_Format(PyExc_RuntimeError, "cannot allocate an output of %zu bytes",
                            layout->bytes);
    }
    torch.get_data_ptr(handle, data);
    return wrap_handle(handle);
}

PyObject *torch_borrow(const KilnView *view) {
    Tensor *handle;
    if (torch.from_blob(view->data, view->rank, view->sizes, view->strides, 0,
                        torch.dtypes[view->dtype], CPU_TYPE, CPU_INDEX, &handle) != 0) {
        return PyErr_Format(PyExc_RuntimeError, "cannot make a tensor for an extern");
    }
    return wrap_handle(handle);
}

/* ---- Threads ---- */

typedef struct {
    KilnWorker *work;
    void *argument;
} Region;

static bool is_forked_child;

static void note_fork(void) {
    is_forked_child = true;
}

static void run_workers(int64_t begin, int64_t end, void *context) {
    const Region *region = context;
    for (int64_t worker = begin; worker < end; worker++) {
        region->work(region->argument, (int)worker);
    }
}

static void run_region(void *Py_UNUSED(context), int workers, KilnWorker *work, void *argument) {
    torch.parallel_for(0, workers, 1, run_workers, &(Region){work, argument});
}

void torch_lend_threads(KilnRunOptions *options) {
    uint32_t count = 1;
    torch.get_num_threads(&count);
    options->threads = (int)count;

    /* GNU OpenMP hangs in the child of a fork. Kiln's own pool does not. */
    options->region = is_forked_child ? NULL : run_region;
}

/* ---- Loading ---- */

/* If false, dlerror() names the one that is missing. */
static bool resolve_symbols(void *library) {
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) {
            return false;
        }
        memcpy(symbols[i].function, &address, sizeof address);
    }
    for (int dtype = 0; dtype < KILN_DTYPE_COUNT; dtype++) {
        int32_t (*number)(void) = (int32_t(*)(void))dlsym(library, dtype_symbols[dtype]);
        if (!number) {
            return false;
        }
        torch.dtypes[dtype] = number();
    }
    return true;
}

static bool derive_heap_allocator(void) {
    Allocator *model = torch.default_allocator();
    DataPointer probe = model->functions->allocate(model, 1);
    if (probe.context != probe.data || probe.device_type != CPU_TYPE ||
        probe.device_index != CPU_INDEX) {
        return false;
    }
    probe.deleter(probe.context);
    heap_allocator_table.prefix = ((const VirtualPrefix *)model->functions)[-1];
    heap_allocator_table.functions = *model->functions;
    heap_allocator_table.functions.allocate = allocate_storage;
    return true;
}

static PyObject *unsupported(const char *what) {
    return PyErr_Format(PyExc_ImportError, "Kiln cannot use this build of PyTorch: %s", what);
}

PyObject *torch_load(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    PyObject *exchange;
    unsigned long long cpu_keys;
    PyObject *sample;
    unsigned long long sample_address;
    if (!PyArg_ParseTuple(args, "yOKOK", &path, &exchange, &cpu_keys, &sample, &sample_address)) {
        return NULL;
    }
    if (torch.tensor_type) {
        Py_RETURN_NONE;
    }
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library || !resolve_symbols(library)) {
        return unsupported(dlerror());
    }
    torch.exchange = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
    if (!torch.exchange || torch.exchange->major_version != 1 || !torch.exchange->read) {
        return unsupported("it has no DLPack 1 exchange API");
    }
    if (*(const uintptr_t *)tensor_in(sample) != sample_address || !derive_heap_allocator()) {
        return unsupported("its tensors are laid out in an unknown way");
    }
    torch.cpu_keys = cpu_keys;
    torch.tensor_type = (PyTypeObject *)Py_NewRef(Py_TYPE(sample));
    pthread_atfork(NULL, NULL, note_fork);
    Py_RETURN_NONE;
}
