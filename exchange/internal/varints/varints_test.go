package varints

import (
	"errors"
	"testing"
)

func TestAReaderReturnsZerosAfterAnError(t *testing.T) {
	record := append(Append(nil, -1<<40, 2), "ab"...)
	r := NewReader(record)
	if r.Number() != -1<<40 || string(r.Bytes(r.Below(3))) != "ab" || r.Left() != 0 || r.Err() != nil {
		t.Errorf("it failed with %v, and %d bytes left", r.Err(), r.Left())
	}
	for name, read := range map[string]func(*Reader){
		"a negative number": func(r *Reader) { r.Below(10) },
		"a large number":    func(r *Reader) { r.Number(); r.Below(2) },
		"too many bytes":    func(r *Reader) { r.Bytes(100) },
	} {
		r := NewReader(record)
		read(r)
		if r.Number() != 0 || !errors.Is(r.Err(), ErrMalformed) {
			t.Errorf("%s gave the error %v", name, r.Err())
		}
	}
}
