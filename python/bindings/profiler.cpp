#include "python/bindings/profiler.h"

namespace aoe::python {

bool profiler_is_on() {
  static const nanobind::handle module =
      nanobind::module_::import_("torch.autograd.profiler").release();
  static const nanobind::handle flag = PyUnicode_InternFromString("_is_profiler_enabled");
  return PyDict_GetItem(PyModule_GetDict(module.ptr()), flag.ptr()) == Py_True;
}

ProfilerEvent::ProfilerEvent(const std::string& description)
    : record_(nanobind::module_::import_("torch._C._profiler")
                  .attr("_RecordFunctionFast")(nanobind::str(("aoe::" + description).c_str()))) {
  record_.attr("__enter__")();
}

ProfilerEvent::~ProfilerEvent() {
  PyObject* const result =
      PyObject_CallMethod(record_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None);
  if (result == nullptr) PyErr_WriteUnraisable(record_.ptr());
  Py_XDECREF(result);
}

}  // namespace aoe::python
