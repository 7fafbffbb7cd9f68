/* The parts of libtorch that the call path uses, found at run time.
 *
 * Most are in torch's stable C ABI. That cannot make a resizable tensor over memory of ours, nor
 * tell a lazily negated one, and its way to and from Python objects costs more than all the rest.
 * So a few C++ functions are called too. A mangled name fixes a function's parameters; torch_load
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

typedef void RangeFunction(int64_t begin, int64_t end, void *context);

static struct {
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, RangeFunction *function,
                            void *context);
    int32_t (*get_num_threads)(uint32_t *count);
    int32_t (*get_device_type)(const Tensor *tensor, int32_t *type);
    int32_t (*get_layout)(const Tensor *tensor, int32_t *layout);
    int32_t (*get_dtype)(const Tensor *tensor, int32_t *dtype);
    int32_t (*get_rank)(const Tensor *tensor, int64_t *rank);
    int32_t (*get_sizes)(const Tensor *tensor, const int64_t **sizes);
    int32_t (*get_strides)(const Tensor *tensor, const int64_t **strides);
    int32_t (*get_offset)(const Tensor *tensor, int64_t *offset);
    int32_t (*get_const_data)(const Tensor *tensor, void **data);
    int32_t (*get_mutable_data)(const Tensor *tensor, void **data);

    PyObject *(*move_to_python)(Tensor *tensor);
    bool (*is_neg)(const Tensor *tensor);
    Allocator *(*default_allocator)(void);
    Tensor (*empty_with_allocator)(IntArray sizes, IntArray strides, Allocator *allocator,
                                   uint64_t keys, int8_t dtype);

    int32_t dtypes[KILN_DTYPE_COUNT];
    uint64_t cpu_keys;
    PyTypeObject *tensor_type;
} torch;

enum {
    CPU_TYPE = 0,
    CPU_INDEX = -1,
    STRIDED_LAYOUT = 0
};

static const struct {
    const char *name;
    void *function;
} symbols[] = {
    {"torch_parallel_for", &torch.parallel_for},
    {"torch_get_num_threads", &torch.get_num_threads},
    {"aoti_torch_get_device_type", &torch.get_device_type},
    {"aoti_torch_get_layout", &torch.get_layout},
    {"aoti_torch_get_dtype", &torch.get_dtype},
    {"aoti_torch_get_dim", &torch.get_rank},
    {"aoti_torch_get_sizes", &torch.get_sizes},
    {"aoti_torch_get_strides", &torch.get_strides},
    {"aoti_torch_get_storage_offset", &torch.get_offset},
    {"torch_get_const_data_ptr", &torch.get_const_data},
    {"torch_get_mutable_data_ptr", &torch.get_mutable_data},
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
static const Tensor *tensor_in(const PyObject *object) {
    return (const Tensor *)(object + 1);
}

static bool holds_its_values(const Tensor *tensor) {
    int32_t device;
    int32_t layout;
    return !torch.get_device_type(tensor, &device) && device == CPU_TYPE &&
           !torch.get_layout(tensor, &layout) && layout == STRIDED_LAYOUT && !torch.is_neg(tensor);
}

bool torch_read(PyObject *object, bool written, KilnView *view) {
    if (!PyObject_TypeCheck(object, torch.tensor_type)) {
        return false;
    }
    const Tensor *tensor = tensor_in(object);
    int32_t dtype;
    int64_t rank;
    int64_t offset;
    /* Asking for mutable data gives a copy-on-write tensor its own. */
    if (!holds_its_values(tensor) || torch.get_dtype(tensor, &dtype) ||
        torch.get_rank(tensor, &rank) || torch.get_sizes(tensor, &view->sizes) ||
        torch.get_strides(tensor, &view->strides) || torch.get_offset(tensor, &offset) ||
        (written ? torch.get_mutable_data : torch.get_const_data)(tensor, &view->data)) {
        return false;
    }
    view->rank = (int32_t)rank;
    view->dtype = KILN_DTYPE_COUNT - 1;
    while (view->dtype >= 0 && torch.dtypes[view->dtype] != dtype) {
        view->dtype--;
    }
    if (view->dtype < 0) {
        return false;
    }
    /* Wrapper subclasses and freed storages have a null address, plus the tensor's offset. */
    bool has_memory = (uintptr_t)view->data > (size_t)offset * kiln_dtype_size(view->dtype);
    return has_memory || element_count(view->rank, view->sizes) == 0;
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

PyObject *torch_new(KilnDType dtype, int rank, const KilnLayout *layout, void **data) {
    next_block = *data = layout->bytes ? heap_allocate(layout->bytes) : NULL;
    if (layout->bytes && !*data) {
        return PyErr_Format(PyExc_RuntimeError, "cannot allocate an output of %zu bytes",
                            layout->bytes);
    }
    Tensor tensor = torch.empty_with_allocator(
        (IntArray){layout->sizes, (size_t)rank}, (IntArray){layout->strides, (size_t)rank},
        &heap_allocator, torch.cpu_keys, (int8_t)torch.dtypes[dtype]);
    return torch.move_to_python(&tensor);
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
    unsigned long long cpu_keys;
    PyObject *sample;
    unsigned long long sample_address;
    if (!PyArg_ParseTuple(args, "yKOK", &path, &cpu_keys, &sample, &sample_address)) {
        return NULL;
    }
    if (torch.tensor_type) {
        Py_RETURN_NONE;
    }
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library || !resolve_symbols(library)) {
        return unsupported(dlerror());
    }
    if ((uintptr_t)tensor_in(sample)->implementation != sample_address ||
        !derive_heap_allocator()) {
        return unsupported("its tensors are laid out in an unknown way");
    }
    torch.cpu_keys = cpu_keys;
    torch.tensor_type = (PyTypeObject *)Py_NewRef(Py_TYPE(sample));
    pthread_atfork(NULL, NULL, note_fork);
    Py_RETURN_NONE;
}
