// This is one function of field.cu, defined only for the host.
namespace field {
float at(float z) { return z; }
}
