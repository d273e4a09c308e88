//! A real local control plane, and the tests that use it.
