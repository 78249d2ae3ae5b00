package message

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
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
	type header struct{ name, value string }
	sorted, size := make([]header, 0, 8), 0
	if len(headers) > MaxHeaders {
		return nil, fmt.Errorf("a message has %d headers, and the limit is %d", len(headers), MaxHeaders)
	}
	for name, value := range headers {
		size += len(name) + len(value)
		sorted = append(sorted, header{name, value})
	}
	if size > MaxHeaderBytes {
		return nil, fmt.Errorf("a message's headers have %d bytes, and the limit is %d (16 KiB)", size, MaxHeaderBytes)
	}
	for i, h := range sorted {
		if !isToken([]byte(h.name)) {
			return nil, fmt.Errorf("invalid header name %.80q: use one or more of A-Z a-z 0-9 and %s", h.name, tokenSymbols)
		}
		if !isText([]byte(h.value)) {
			return nil, fmt.Errorf("the value of the header %.80q must be UTF-8 without control characters, such as tabs and line breaks", h.name)
		}
		sorted[i].name = strings.ToLower(h.name)
	}
	slices.SortFunc(sorted, func(a, b header) int { return strings.Compare(a.name, b.name) })
	for i, h := range sorted {
		if i > 0 && h.name == sorted[i-1].name {
			return nil, fmt.Errorf("the header %.80q is given twice: the case of a name does not count", h.name)
		}
		dst = append(append(append(append(dst, h.name...), ':'), h.value...), '\n')
	}
	return dst, nil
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

// check fails unless [AppendHeaders] can have written h.
func (h Headers) check() error {
	count, size := 0, 0
	var last []byte
	for name, value := range h.All {
		if !isToken(name) || slices.ContainsFunc(name, isUpper) || !isText(value) || bytes.Compare(name, last) <= 0 {
			return errMalformedHeaders
		}
		count, size, last = count+1, size+len(name)+len(value), name
	}
	if count > MaxHeaders || size > MaxHeaderBytes || size+2*count != len(h) {
		return errMalformedHeaders
	}
	return nil
}

var errMalformedHeaders = errors.New("a message's headers are malformed, or over their limits")

const tokenSymbols = "!#$%&'*+-.^_`|~"

func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }

func isToken(name []byte) bool {
	for _, c := range name {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && !isUpper(c) && strings.IndexByte(tokenSymbols, c) < 0 {
			return false
		}
	}
	return len(name) > 0
}

func isText(value []byte) bool {
	for _, c := range value {
		if c < ' ' || c > '~' { // Most values are printable ASCII, which needs no decoding.
			return utf8.Valid(value) && !bytes.ContainsFunc(value, unicode.IsControl)
		}
	}
	return true
}
