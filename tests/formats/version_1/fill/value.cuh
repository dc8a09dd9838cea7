constexpr int kValue = 1;
