description: x86 without VNNI, such as Intel Core before Ice Lake, or AMD before Zen 4.
hardware: [x86]
