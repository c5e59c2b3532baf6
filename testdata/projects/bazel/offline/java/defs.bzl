def java_runtime(**k):
    native.java_runtime(**k)
def java_import(**k):
    native.java_import(**k)
def java_binary(**k):
    native.java_binary(**k)
def java_toolchain(**k):
    native.java_toolchain(**k)
