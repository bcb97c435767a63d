# Traces, dumps and counters: the library's part, and the Check suites in tests/trace/.

LIB_SOURCES += $(wildcard src/pool/trace/*.c)
