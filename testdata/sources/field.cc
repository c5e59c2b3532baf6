// One function of field.cu, for the host only.
namespace field {
float at(float z) { return z; }
}
