package notation

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestEachLine(t *testing.T) {
	t.Parallel()
	// With this limit, the CR of the longest line is the last byte of a full buffer.
	const limit = 2*lineBuffer - 1
	longest := strings.Repeat("x", limit)
	text := strings.NewReader
	endless := readerFunc(func(p []byte) (int, error) { return copy(p, longest), nil })
	for name, test := range map[string]struct {
		input   io.Reader
		want    []string
		wantErr string
	}{
		"nothing":         {input: text("")},
		"endings":         {input: text("a\r\n\n\r\nb\rc\r\r\nlast"), want: []string{"a", "", "", "b\rc\r", "last"}},
		"at the limit":    {input: text(longest + "\r\n" + longest + "\n" + longest), want: []string{longest, longest, longest}},
		"over the limit":  {input: text("a\n" + longest + "x\nb\n"), want: []string{"a"}, wantErr: "line 2 is longer than the message limit of 512 KiB (524287 bytes)"},
		"endless line":    {input: endless, wantErr: "line 1 is longer"},
		"failure in line": {input: io.MultiReader(text("a\nhalf"), iotest.ErrReader(errors.New("gone"))), want: []string{"a"}, wantErr: "cannot read line 2: gone"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var got []string
			err := EachLine(test.input, limit, "the message limit", func(line []byte) error {
				got = append(got, string(line))
				return nil
			})
			if !slices.Equal(got, test.want) {
				t.Errorf("got lines %.20q, want %.20q", got, test.want)
			}
			if (err == nil) != (test.wantErr == "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
				t.Errorf("got error %v, want %q", err, test.wantErr)
			}
		})
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
