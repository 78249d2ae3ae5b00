package framing

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

func FuzzScan(f *testing.F) {
	for _, seed := range []string{
		rawMessage("key", "", "payload"), rawMessage(strings.Repeat("x", 256)), "\x04\x06\x05READY",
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
		if complete != (whole.Size <= len(wire)) || whole.Size > int(limit)+LongHeader {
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
		again := AppendMessage(nil, whole.Bodies(wire)...)
		if done, err := part.Scan(again, int(limit)); !done || err != nil ||
			!slices.EqualFunc(part.Bodies(again), whole.Bodies(wire), slices.Equal) {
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

// rawMessage encodes a message without the code under test.
func rawMessage(frames ...string) string {
	var b []byte
	for i, frame := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = 1
		}
		if len(frame) < 256 {
			b = append(b, flags, byte(len(frame)))
		} else {
			b = binary.BigEndian.AppendUint64(append(b, flags|2), uint64(len(frame)))
		}
		b = append(b, frame...)
	}
	return string(b)
}
