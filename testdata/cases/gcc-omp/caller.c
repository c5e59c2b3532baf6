int read_gain(void);
int main(void) { return read_gain(); }
