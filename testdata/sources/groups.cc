// Inline functions and templates produce section groups and unique symbols.
struct Shape {
  virtual ~Shape() {}
  virtual int sides() const { return 0; }
};
template <class T> T& instance() { static T one; return one; }
int corners(int);
int count() { return corners(instance<Shape>().sides()); }
