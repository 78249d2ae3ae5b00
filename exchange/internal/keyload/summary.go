package keyload

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// loadParts is how many parts of equal load a summary has, if no key has more than one of them.
const loadParts = 16

// summarize cuts a range into slices of about equal load. A key that has as much by itself gets a slice of one point,
// so that a split can leave it alone.
func summarize(keys bsonproto.KeyRange, periods []period) *bsonproto.KeyLoad {
	var length time.Duration
	var total int64
	var hottest *sample
	bytesAt := map[int64]int64{}
	for _, p := range periods {
		length += p.length
		for i := range p.samples {
			s := &p.samples[i]
			if !keys.Contains(s.point) {
				continue
			}
			bytesAt[s.point] += s.bytes
			total += s.bytes
			if hottest == nil || bytesAt[s.point] > bytesAt[hottest.point] {
				hottest = s
			}
		}
	}
	load := &bsonproto.KeyLoad{KeyRange: keys, Seconds: int(length.Round(time.Second).Seconds())}
	if hottest == nil {
		return load
	}
	isPart := func(bytes int64) bool { return bytes*loadParts >= total }
	if most := bytesAt[hottest.point]; isPart(most) {
		load.Hottest = &bsonproto.HotKey{Key: hottest.quotedKey(), Point: hottest.point, Share: float64(most) / float64(total)}
	}
	from, last, bytes := keys.From, keys.From, int64(0)
	endSlice := func(to int64) {
		if to > from {
			slice := bsonproto.KeySlice{KeyRange: bsonproto.KeyRange{From: from, To: to}, BytesPerSecond: float64(bytes) / length.Seconds()}
			load.Slices, from, bytes = append(load.Slices, slice), to, 0
		}
	}
	for _, point := range slices.Sorted(maps.Keys(bytesAt)) {
		if isPart(bytesAt[point]) {
			endSlice(point)
			bytes = bytesAt[point]
			endSlice(point + 1)
			continue
		}
		if isPart(bytes) {
			endSlice((last + point + 1) / 2)
		}
		bytes, last = bytes+bytesAt[point], point
	}
	endSlice(keys.To)
	return load
}

func (s *sample) quotedKey() string {
	if s.keySize > maxKeyText {
		return strconv.Quote(string(s.key[:])) + "..."
	}
	return strconv.Quote(string(s.key[:s.keySize]))
}
