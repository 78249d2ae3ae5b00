//go:build darwin || (linux && race)

package zmtp

import "golang.org/x/sys/unix"

// The race detector needs these calls, since they tell it that a write comes before the read of its bytes.

func readNow(fd uintptr, b []byte) (int, error) { return unix.Read(int(fd), b) }

func writeNow(fd uintptr, parts [][]byte) (int, error) { return unix.Writev(int(fd), parts) }
