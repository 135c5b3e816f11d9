"""The loop IR: buffers, loop nests over scalar expressions, and structured control flow."""
