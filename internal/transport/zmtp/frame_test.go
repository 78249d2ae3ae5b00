package zmtp

import (
	"slices"
	"strings"
	"testing"
)

func FuzzScan(f *testing.F) {
	for _, seed := range []string{
		rawMessage("key", "", "payload"), rawMessage(strings.Repeat("x", 256)), ready("REQ"),
		strings.Repeat("\x01\x00", 20), "\x02\x40\x00\x00\x00\x00\x00\x00\x00", "\x05\x00", "\x01",
	} {
		f.Add([]byte(seed), uint16(300))
	}
	f.Fuzz(func(t *testing.T, wire []byte, limit uint16) {
		var whole, part Layout
		complete, err := whole.Scan(wire, int(limit))
		if err != nil {
			return
		}
		if complete != (whole.Size <= len(wire)) || whole.Size > int(limit)+longHeader {
			t.Fatalf("complete is %v with size %d, of %d bytes", complete, whole.Size, len(wire))
		}
		if !complete {
			return
		}
		for cut := range whole.Size {
			if done, err := part.Scan(wire[:cut], int(limit)); done || err != nil || part.Size <= cut || part.Size > whole.Size {
				t.Fatalf("cut at %d of %d: complete %v, size %d, error %v", cut, whole.Size, done, part.Size, err)
			}
		}
		again := AppendMessage(nil, whole.frames(wire)...)
		if done, err := part.Scan(again, int(limit)); !done || err != nil ||
			!slices.EqualFunc(part.frames(again), whole.frames(wire), slices.Equal) {
			t.Fatalf("%q changed to %q when encoded again (error %v)", wire, again, err)
		}
	})
}

func TestScanLimitsAreExact(t *testing.T) {
	t.Parallel()
	var l Layout
	wire := []byte(rawMessage(make([]string, MaxFrames)...))
	if complete, err := l.Scan(wire, len(wire)); !complete || err != nil || l.Frames != MaxFrames {
		t.Errorf("at both limits: complete %v, %d frames, error %v", complete, l.Frames, err)
	}
	if _, err := l.Scan(wire, len(wire)-1); err == nil {
		t.Error("one byte too many was taken")
	}
	if _, err := l.Scan([]byte(rawMessage(make([]string, MaxFrames+1)...)), 100); err == nil {
		t.Error("one frame too many was taken")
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
		wire := []byte(rawMessage(test.frames...))
		first, lastSize, size := ScanSmall(append(wire, padding...))
		if small := size > 0; small != test.small || small && (string(first) != test.frames[0] || lastSize != len(test.frames[2]) || size != len(wire)) {
			t.Errorf("%.8q: got %.8q, %d and %d", test.frames, first, lastSize, size)
		}
		if _, _, size := ScanSmall(wire[:len(wire)-1]); size != 0 {
			t.Errorf("%.8q: took a message that is cut short", test.frames)
		}
	}
}
