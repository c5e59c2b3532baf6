void run1();
void run2();

int main() {
  run1();
  run2();
}
