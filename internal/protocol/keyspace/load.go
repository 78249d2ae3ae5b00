package keyspace

import (
	"fmt"

	"github.com/roq-go/roq/bsonproto"
)

// Load is how traffic is spread over a range: slices that cover it in order, or none if it has no traffic.
type Load []bsonproto.KeySlice

// Rate returns the bytes a second of the whole range.
func (l Load) Rate() (sum float64) {
	for _, s := range l {
		sum += s.BytesPerSecond
	}
	return sum
}

// In returns the load of a part of the range. It takes the load within a slice to be even.
func (l Load) In(r bsonproto.KeyRange) (part Load) {
	for _, s := range l {
		if common := (bsonproto.KeyRange{From: max(s.From, r.From), To: min(s.To, r.To)}); !common.IsEmpty() {
			part = append(part, bsonproto.KeySlice{KeyRange: common, BytesPerSecond: s.BytesPerSecond * Share(common) / Share(s.KeyRange)})
		}
	}
	return part
}

// Ends returns what a split can hand over: the upper and the lower part, for each point that has load on both sides.
func (l Load) Ends() (ends []bsonproto.KeySlice) {
	var lower float64
	total := l.Rate()
	for i := 1; i < len(l); i++ {
		lower += l[i-1].BytesPerSecond
		point := l[i].From
		if lower == 0 || l[i].BytesPerSecond == 0 {
			continue
		}
		if gap := l[i-1]; gap.BytesPerSecond == 0 { // Both parts get a like share of the keys that are yet to come.
			point = (gap.From + gap.To) / 2
		}
		ends = append(ends,
			bsonproto.KeySlice{KeyRange: bsonproto.KeyRange{From: point, To: l[len(l)-1].To}, BytesPerSecond: total - lower},
			bsonproto.KeySlice{KeyRange: bsonproto.KeyRange{From: l[0].From, To: point}, BytesPerSecond: lower})
	}
	return ends
}

// Half returns the lighter part of the most even split, so that a hot key stays where it is. The result is zero if the
// load is that of one key, or of none.
func (l Load) Half() (half bsonproto.KeySlice) {
	ends := l.Ends()
	for i := 0; i < len(ends); i += 2 {
		lighter := ends[i]
		if ends[i+1].BytesPerSecond < lighter.BytesPerSecond {
			lighter = ends[i+1]
		}
		if lighter.BytesPerSecond > half.BytesPerSecond {
			half = lighter
		}
	}
	return half
}

// Share returns a range's part of the key space, from 0 to 1.
func Share(r bsonproto.KeyRange) float64 { return float64(r.To-r.From) / float64(bsonproto.KeyPoints) }

// Percent writes a share for people. It rounds nothing to none or to all.
func Percent(share float64) string {
	switch percent := 100 * share; {
	case percent > 0 && percent < 1:
		return "under 1%"
	case percent > 99 && percent < 100-1e-9:
		return "over 99%"
	default:
		return fmt.Sprintf("%.0f%%", percent)
	}
}
