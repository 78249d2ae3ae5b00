package record

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"testing"

	"github.com/roq-go/roq/internal/message"
)

// stored builds a record as it lies on disk, without the code under test.
func stored(kind byte, n [5]int64, body string) []byte {
	b := []byte{kind, 0}
	for _, number := range n {
		b = binary.BigEndian.AppendUint64(b, uint64(number))
	}
	return append(b, body...)
}

func flagged(flags byte, data []byte) []byte {
	data[1] = flags
	return data
}

const duplicates = "\x00\x00\x00\x03\x00\x00\x00\x04list"

func TestRecordsKeepTheirBytes(t *testing.T) {
	t.Parallel()
	type n = [5]int64
	const position = "\x00\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x00\x00\x00\x00\x08"
	batch := message.Batch{Bytes: []byte("body"), Count: 2}
	for _, test := range []struct {
		record Record
		level  int
		data   []byte
	}{
		{Messages{Publisher: 1<<64 - 1, First: 1, PayloadBytes: 3, SentMicros: 4, Batch: batch}, 1, stored('M', n{-1, 1, 2, 3, 4}, "body")},
		{Fence{[]EpochOffset{{7, 8}, {7, 8}}}, 1, stored('F', n{}, position+position)},
		{History{5}, 2, stored('H', n{0, 5}, "")},
		{Trim{5}, 1, stored('t', n{0, 0, 0, 5}, "")},
		{ForgetPublishers{5, 6}, 2, stored('x', n{0, 6, 0, 5}, "")},
		{Messages{PayloadBytes: 3, SentMicros: 4, Batch: batch, Released: []byte("update")}, 2, stored('R', n{0, 6, 2, 3, 4}, "updatebody")},
		{Delay{Publisher: 5, First: 1, Update: []byte("update"), Batch: batch}, 2, stored('D', n{5, 1, 2, 6}, "updatebody")},
		{IDs{[]byte("update")}, 2, stored('I', n{}, "update")},
		{Messages{Publisher: 5, Batch: batch, Dedupe: Dedupe{HasIDs: true}}, 2, flagged(1, stored('M', n{5, 0, 2}, "body"))},
		{Messages{Publisher: 5, Batch: batch, Dedupe: Dedupe{false, 3, []byte("list")}}, 2, flagged(2, stored('M', n{5, 0, 2}, duplicates+"body"))},
		{Delay{Update: []byte("u"), Batch: batch, Dedupe: Dedupe{true, 3, []byte("list")}}, 2, flagged(3, stored('D', n{0, 0, 2, 1}, duplicates+"ubody"))},
		{Purge{5, true}, 2, stored('P', n{0, 0, 1, 5}, "")},
		{Expired{5, 6}, 2, stored('e', n{0, 0, 5, 6}, "")},
		{Lag{6, 5}, 2, stored('l', n{0, 0, 0, 6, 5}, "")},
		{Name{[]byte("update")}, 2, stored('n', n{}, "update")},
		{ForgetPublishersByTime{5}, 1, stored('f', n{0, 0, 0, 0, 5}, "")},
		{Barrier{}, 1, stored('p', n{}, "")},
		{Progress{5, []byte("delta")}, 1, stored('g', n{0, 5}, "delta")},
		{Keep{5, []byte("update")}, 2, stored('k', n{0, 5}, "update")},
		{RemoveGroup{5}, 1, stored('u', n{0, 5}, "")},
		{Close{}, 1, stored('c', n{}, "")},
	} {
		if got := Encode(test.record); !bytes.Equal(got, test.data) || Level(test.record) != test.level {
			t.Errorf("%T is %x at level %d, want %x at %d", test.record, got, Level(test.record), test.data, test.level)
		}
		if got, err := Decode(test.data); err != nil || !reflect.DeepEqual(got, test.record) {
			t.Errorf("%#v is decoded as %#v, %v", test.record, got, err)
		}
	}
}

func TestWhatIsNoRecordIsAnError(t *testing.T) {
	t.Parallel()
	for _, data := range [][]byte{
		nil, stored('M', [5]int64{}, "")[:41], stored('z', [5]int64{}, ""), flagged(4, stored('M', [5]int64{}, "")),
		flagged(2, stored('M', [5]int64{}, duplicates[:7])), flagged(2, stored('D', [5]int64{}, duplicates[:11])),
	} {
		if r, err := Decode(data); err == nil {
			t.Errorf("%x is decoded as %#v", data, r)
		}
	}
}
