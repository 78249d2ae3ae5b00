package exchange

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/wire"
)

const fuzzMaxPayload = 300

// FuzzCollect compares collect with a reading of the chunk one message at a time.
func FuzzCollect(f *testing.F) {
	encode := func(key string, payloadSize int, more ...[]byte) []byte {
		return framing.AppendMessage(nil, append([][]byte{[]byte(key), []byte("id"), make([]byte, payloadSize)}, more...)...)
	}
	good := slices.Concat(encode("a", 1), encode("ab", fuzzMaxPayload), encode("b", 0), encode("abc", 2, make([]byte, 8)))
	for _, middle := range [][]byte{
		nil, encode("", 0), encode("a", fuzzMaxPayload+1), encode("a", 1, []byte("short")),
		framing.AppendMessage(nil, []byte("a"), nil), {0x02, 0x40, 0, 0, 0, 0, 0, 0, 0}, []byte("\x04\x05\x04PING"),
	} {
		f.Add(slices.Concat(good, middle, good), "a", "ab", "b")
	}
	f.Add(good[:len(good)-1], "", "abc", "z")

	f.Fuzz(func(t *testing.T, chunk []byte, first, second, third string) {
		c := collector{maxPayload: fuzzMaxPayload}
		prefixes := map[*subscriber][]string{
			new(subscriber): slices.Compact([]string{first, second}),
			new(subscriber): {second},
			new(subscriber): {third},
		}
		for s, own := range prefixes {
			for _, prefix := range own {
				c.filter.Add(prefix, s)
			}
		}
		c.collect(good, fromPlainPublisher) // must leave no trace
		taken := c.collect(chunk, fromPlainPublisher)
		if all, count := naiveShare(chunk, ""); taken != (span{end: len(all), tally: count}) {
			t.Fatalf("took %+v, want %d bytes and %+v", taken, len(all), count)
		}
		for s, own := range prefixes {
			var got []byte
			var count tally
			for i, r := range s.spans {
				if i > 0 && r.start <= s.spans[i-1].end {
					t.Fatalf("the spans for %q touch or overlap: %+v", own, s.spans)
				}
				got = append(got, chunk[r.start:r.end]...)
				count.add(r.tally)
			}
			want, wantCount := naiveShare(chunk, own...)
			if !bytes.Equal(got, want) || count != wantCount || slices.Contains(c.matched, s) != (len(want) > 0) {
				t.Fatalf("%q gets %q (%+v), want %q (%+v)", own, got, count, want, wantCount)
			}
		}
	})
}

func naiveShare(chunk []byte, prefixes ...string) (share []byte, count tally) {
	for l := new(framing.Layout); ; chunk = chunk[l.Size:] {
		complete, err := l.Scan(chunk, fuzzMaxPayload+wire.Overhead)
		if err != nil || !complete || l.Frames < 3 || l.Frames > 4 ||
			l.FrameSize(2) > fuzzMaxPayload || l.Frames == 4 && l.FrameSize(3) != 8 {
			return share, count
		}
		if slices.ContainsFunc(prefixes, func(p string) bool { return bytes.HasPrefix(l.Frame(chunk, 0), []byte(p)) }) {
			share = append(share, chunk[:l.Size]...)
			count.add(tally{1, int64(l.FrameSize(2))})
		}
	}
}

// BenchmarkCollect is the Exchange's own work for a message, without the system calls around it.
func BenchmarkCollect(b *testing.B) {
	for _, test := range []struct {
		kind, own, other string
		add              func(*message.Filter[*subscriber], string, *subscriber)
	}{
		{"prefixes", "eu.", "eu.%03d.%d", (*message.Filter[*subscriber]).Add},
		{"patterns", "eu.*", "eu.%03d.%d.>", (*message.Filter[*subscriber]).AddPattern},
	} {
		for _, others := range []int{0, 100, 10_000} {
			b.Run(fmt.Sprint(others, " other ", test.kind), func(b *testing.B) {
				const count = 1000
				var chunk []byte
				for i := range count {
					chunk = framing.AppendMessage(chunk, fmt.Appendf(nil, "eu.%03d", i%400), []byte("publisher"), make([]byte, 128+i*i%50))
				}
				c := collector{maxPayload: 1 << 20}
				test.add(&c.filter, test.own, new(subscriber))
				for i := range others {
					test.add(&c.filter, fmt.Sprintf(test.other, i%400, i), new(subscriber))
				}
				for b.Loop() {
					if taken := c.collect(chunk, fromGoPublisher); taken.messages != count {
						b.Fatalf("took %d messages", taken.messages)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/message")
			})
		}
	}
}
