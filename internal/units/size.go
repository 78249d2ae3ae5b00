// Package units reads and writes sizes and durations as people do.
package units

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// ParseSize reads a number of bytes, such as 4096, 64MiB or "64 mb". A kB is 1000 bytes, a KiB 1024.
func ParseSize(s string) (int64, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(s))
	// To humanize a comma separates thousands, so it would read 1,5MB as 15 MB.
	if err != nil || n > math.MaxInt64 || strings.Contains(s, ",") {
		return 0, errors.New("want a size such as 65536, 500kB or 1.5MiB")
	}
	return int64(n), nil
}

// FormatSize is the inverse of [ParseSize]. It uses a unit only where that loses nothing.
func FormatSize(n int64) string {
	short := strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(n)))
	if back, err := ParseSize(short); err == nil && back == n {
		return short
	}
	return strconv.FormatInt(n, 10)
}

// CeilMiB rounds a size up to whole MiB.
func CeilMiB(size int64) int64 { return (size + 1<<20 - 1) &^ (1<<20 - 1) }
