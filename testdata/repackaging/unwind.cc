// The unwinder finds its tables through the program headers, and those tables follow the GPU code.
int main() {
  try {
    throw 0;
  } catch (int status) {
    return status;
  }
}
