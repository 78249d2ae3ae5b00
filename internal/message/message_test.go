package message

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/message/framing"
)

func encode(frames ...string) (b []byte) {
	for i, frame := range frames {
		b = framing.AppendFrame(b, []byte(frame), i < len(frames)-1)
	}
	return b
}

func TestReaderReturnsWhatWasAppended(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 300)
	want := [][3]string{{"key", "id", "payload"}, {"", "", ""}, {long, long, long}}
	var batch Batch
	for _, m := range want {
		batch.Append([]byte(m[0]), []byte(m[1]), []byte(m[2]))
	}
	var r Reader
	r.Reset(batch)
	for i, m := range want {
		if !r.More() || !r.Next() {
			t.Fatalf("message %d is missing: %v", i, r.Err())
		}
		_, timed := r.Sent()
		if got := [3]string{string(r.Key()), string(r.Publisher()), string(r.Payload())}; got != m || timed || !bytes.Equal(r.Encoded(), encode(m[:]...)) {
			t.Errorf("message %d is %.8q (with a time: %v), want %.8q", i, got, timed, m)
		}
	}
	if r.More() || r.Next() || r.Err() != nil {
		t.Errorf("the batch does not end cleanly: %v", r.Err())
	}
	if rest := batch.Skip(2); rest.Count != 1 || !bytes.Equal(rest.Bytes, encode(long, long, long)) {
		t.Errorf("after two messages come %d, in %d bytes", rest.Count, len(rest.Bytes))
	}
}

func TestReaderFindsASendTime(t *testing.T) {
	t.Parallel()
	var r Reader
	r.Reset(Batch{Bytes: encode("key", "id", "payload", "\x00\x00\x00\x00\x00\x00\x01\x02")})
	if !r.Next() {
		t.Fatal(r.Err())
	}
	if sent, ok := r.Sent(); !ok || sent.UnixMilli() != 258 {
		t.Errorf("got %v, %v", sent, ok)
	}
}

func TestReaderStopsAtAMalformedMessage(t *testing.T) {
	t.Parallel()
	good := encode("key", "id", "payload")
	for _, bad := range [][]byte{good[:len(good)-1], encode("key", "payload"), {0xff, 0}} {
		var r Reader
		r.Reset(Batch{Bytes: slices.Concat(good, bad)})
		if !r.Next() || r.Next() || !errors.Is(r.Err(), ErrMalformed) || r.More() {
			t.Errorf("%q: the error is %v", bad, r.Err())
		}
	}
}

func TestLayoutJudgesAMessage(t *testing.T) {
	t.Parallel()
	const maxPayload = 4
	for _, test := range []struct {
		frames []string
		fault  string
	}{
		{[]string{"key", "id", "four"}, ""},
		{[]string{"key", "id", "four", "12345678"}, ""},
		{[]string{"key"}, "it has 1 frames"},
		{[]string{"key", "id", "four", "12345678", ""}, "it has 5 frames"},
		{[]string{"key", "id", "four", "123"}, "fourth frame has 3 bytes"},
		{[]string{"key", "id", "five!"}, "over the limit of 4 bytes"},
	} {
		var l Layout
		if complete, err := l.Scan(encode(test.frames...), 100); !complete {
			t.Fatal(err)
		}
		if valid := l.Valid(maxPayload); valid != (test.fault == "") || !valid && !strings.Contains(l.Fault(maxPayload), test.fault) {
			t.Errorf("%q: valid is %v, and the fault %q", test.frames, valid, l.Fault(maxPayload))
		}
	}
}

func TestScanSmallAgreesWithScan(t *testing.T) {
	t.Parallel()
	longest, padding := strings.Repeat("x", 255), strings.Repeat("\x00", 1000)
	for _, test := range []struct {
		frames []string
		small  bool
	}{
		{[]string{"key", "id", "payload"}, true},
		{[]string{"", "", ""}, true},
		{[]string{longest, longest, longest}, true},
		{[]string{longest + "x", "id", "payload"}, false},
		{[]string{"key", longest + "x", "payload"}, false},
		{[]string{"key", "id", longest + "x"}, false},
		{[]string{"key", "payload"}, false},
		{[]string{"key", "id", "payload", "time"}, false},
	} {
		wire := encode(test.frames...)
		first, lastSize, size := ScanSmall(append(wire, padding...))
		if small := size > 0; small != test.small || small && (string(first) != test.frames[0] || lastSize != len(test.frames[2]) || size != len(wire)) {
			t.Errorf("%.8q: got %.8q, %d and %d", test.frames, first, lastSize, size)
		}
		if _, _, size := ScanSmall(wire[:len(wire)-1]); size != 0 {
			t.Errorf("%.8q: took a message that is cut short", test.frames)
		}
	}
}
