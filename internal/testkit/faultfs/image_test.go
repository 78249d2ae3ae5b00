package faultfs

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func (m *image) String() string {
	all := make([]byte, m.size)
	return string(all[:m.read(all, 0)])
}

func TestAnImageReadsAsAnArrayOfBytesWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m image
	var want []byte
	for step := range 5000 {
		e := edit{pos: random.Int64N(60), truncate: random.IntN(10) == 0}
		if !e.truncate {
			e.data = bytes.Repeat([]byte{byte(step)}, random.IntN(20))
		}
		for i := range e.data {
			e.data[i] += byte(i)
		}
		earlier, wantEarlier := m.clone(), string(want)
		m.apply(e)
		want = append(want, make([]byte, max(int(e.end())-len(want), 0))...)
		copy(want[e.pos:], e.data)
		if e.truncate {
			want = want[:e.pos]
		}

		pos, buffer := random.IntN(90), bytes.Repeat([]byte{0xff}, random.IntN(90))
		got := buffer[:m.read(buffer, int64(pos))]
		if !bytes.Equal(got, want[min(pos, len(want)):min(pos+len(buffer), len(want))]) {
			t.Fatalf("step %d: read %x at %d of %x", step, got, pos, want)
		}
		if earlier.String() != wantEarlier {
			t.Fatalf("step %d has changed a clone", step)
		}
	}
}
