package message

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits of one message's headers. MaxHeaderBytes counts their names and values.
const (
	MaxHeaders     = 64
	MaxHeaderBytes = 16 << 10
)

// Headers are a message's headers, each as "name:value" and a line feed, in the order of their names.
// A name is an HTTP token in lower case, and a value is UTF-8 without control characters.
type Headers []byte

// AppendHeaders appends the encoded form of some headers, whose names it puts into lower case.
func AppendHeaders(dst Headers, headers map[string]string) (Headers, error) {
	if len(headers) == 0 {
		return dst, nil
	}
	if len(headers) > MaxHeaders {
		return nil, fmt.Errorf("a message has %d headers, and the limit is %d", len(headers), MaxHeaders)
	}
	type header struct{ name, value string }
	sorted, size := make([]header, 0, 8), 0
	for given, value := range headers {
		name, ok := lowerToken(given)
		if !ok {
			return nil, fmt.Errorf("invalid header name %.80q: use one or more of A-Z a-z 0-9 and %s", given, tokenSymbols)
		}
		// For so few, inserting each in its place is quicker than a sort.
		at := len(sorted)
		for sorted = append(sorted, header{}); at > 0 && !isBefore(sorted[at-1].name, name); at-- {
			if sorted[at-1].name == name {
				return nil, fmt.Errorf("the header %.80q is given twice: the case of a name does not count", name)
			}
			sorted[at] = sorted[at-1]
		}
		sorted[at] = header{name, value}
		size += len(name) + len(value)
	}
	if size > MaxHeaderBytes {
		return nil, fmt.Errorf("a message's headers have %d bytes, and the limit is %d (16 KiB)", size, MaxHeaderBytes)
	}
	for _, h := range sorted {
		if !isText([]byte(h.value)) {
			return nil, fmt.Errorf("the value of the header %.80q must be UTF-8 without control characters, such as tabs and line breaks", h.name)
		}
		dst = append(append(append(append(dst, h.name...), ':'), h.value...), '\n')
	}
	return dst, nil
}

// isBefore is a < b. Names differ early, so this loop is quicker than the call which that makes.
func isBefore[Name string | []byte](a, b Name) bool {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return a[i] < b[i]
		}
	}
	return len(a) < len(b)
}

// All yields each name with its value.
func (h Headers) All(yield func(name, value []byte) bool) {
	for len(h) > 0 {
		var line []byte
		line, h, _ = bytes.Cut(h, []byte{'\n'})
		name, value, _ := bytes.Cut(line, []byte{':'})
		if !yield(name, value) {
			return
		}
	}
}

// HeaderOf returns the value of the header with this name, in any case, in a block of attributes, or nil.
func HeaderOf(block []byte, name string) []byte {
	var a Attributes
	name, ok := lowerToken(name)
	if !ok || a.Parse(block) != nil {
		return nil
	}
	for h := a.Headers; ; {
		end := bytes.IndexByte(h, '\n')
		if end < 0 {
			return nil
		}
		if end > len(name) && h[len(name)] == ':' && string(h[:len(name)]) == name {
			return h[len(name)+1 : end]
		}
		h = h[end+1:]
	}
}

// check fails unless [AppendHeaders] can have written h.
func (h Headers) check() error {
	count := 0
	var last []byte
	for rest := []byte(h); len(rest) > 0; count++ {
		colon := 0
		for colon < len(rest) && tokenBytes[rest[colon]] == lowerCase {
			colon++
		}
		if colon == len(rest) || rest[colon] != ':' || !isBefore(last, rest[:colon]) {
			return errMalformedHeaders
		}
		last, rest = rest[:colon], rest[colon+1:]
		end := printableLength(rest)
		if end == len(rest) || rest[end] != '\n' {
			end = bytes.IndexByte(rest, '\n')
			if end < 0 || !isText(rest[:end]) {
				return errMalformedHeaders
			}
		}
		rest = rest[end+1:]
	}
	if count > MaxHeaders || len(h)-2*count > MaxHeaderBytes {
		return errMalformedHeaders
	}
	return nil
}

var errMalformedHeaders = errors.New("a message's headers are malformed, or over their limits")

const tokenSymbols = "!#$%&'*+-.^_`|~"

// The kinds of byte in a header's name. Digits and symbols count as lower case.
const (
	notInToken = iota
	lowerCase
	upperCase
)

var tokenBytes = func() (kinds [256]uint8) {
	for _, c := range []byte("0123456789" + tokenSymbols) {
		kinds[c] = lowerCase
	}
	for i := range 26 {
		kinds['a'+i], kinds['A'+i] = lowerCase, upperCase
	}
	return kinds
}()

// lowerToken returns name in lower case, and whether it is an HTTP token.
func lowerToken(name string) (string, bool) {
	var kinds uint8
	for i := range len(name) {
		kind := tokenBytes[name[i]]
		if kind == notInToken {
			return "", false
		}
		kinds |= kind
	}
	if kinds&upperCase != 0 {
		name = strings.ToLower(name)
	}
	return name, name != ""
}

func isText(value []byte) bool {
	// Most values are printable ASCII, which needs no decoding.
	return printableLength(value) == len(value) || utf8.Valid(value) && !bytes.ContainsFunc(value, unicode.IsControl)
}

// printableLength counts the bytes from ' ' to '~' at the start of b. It tests eight at a time: a byte below that range
// gets its high bit by the subtraction, and one above has it or gets it by the addition.
func printableLength(b []byte) (n int) {
	const ones = 0x0101010101010101
	for ; n+8 <= len(b); n += 8 {
		word := binary.LittleEndian.Uint64(b[n:])
		if others := (word | (word - ' '*ones) | (word + ones)) & (0x80 * ones); others != 0 {
			return n + bits.TrailingZeros64(others)/8
		}
	}
	for n < len(b) && ' ' <= b[n] && b[n] <= '~' {
		n++
	}
	return n
}
