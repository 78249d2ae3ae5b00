//go:build !race

package zmtp

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls never block, so the runtime is not told of them. Telling it wakes its monitor thread, which then polls
// and hands the processor to another thread. For one message at a time, that costs more than the call.

func readNow(fd uintptr, b []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)))
	return outcomeOf(n, errno)
}

// writeNow takes at most maxVector parts.
func writeNow(fd uintptr, parts [][]byte) (int, error) {
	var vector [maxVector]unix.Iovec
	for i, part := range parts {
		vector[i].Base = unsafe.SliceData(part)
		vector[i].SetLen(len(part))
	}
	n, _, errno := unix.RawSyscall(unix.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&vector)), uintptr(len(parts)))
	return outcomeOf(n, errno)
}

func outcomeOf(n uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
