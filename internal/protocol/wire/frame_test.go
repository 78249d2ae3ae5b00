package wire

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/message"
)

// encoded builds a frame as docs/protocol.md lays it out, without the code under test.
func encoded(kind byte, codec Codec, numbers [5]int64, body string) []byte {
	b := []byte{0, byte(42 + len(body)), kind, byte(codec)}
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return append(b, body...)
}

func checkFrame[T interface{ Frame() Frame }](t *testing.T, typed T, decode func(Frame) T, want []byte) {
	t.Helper()
	if got := typed.Frame().Append(nil); !bytes.Equal(got, want) {
		t.Errorf("%T is encoded as %x, want %x", typed, got, want)
	}
	f, err := ParseFrame(want[2:])
	if err != nil {
		t.Fatal(err)
	}
	if got := decode(f); !reflect.DeepEqual(got, typed) {
		t.Errorf("%+v is decoded as %+v", typed, got)
	}
}

func TestFramesKeepTheirBytes(t *testing.T) {
	t.Parallel()
	type n = [5]int64
	body := []byte("body")
	batch := message.Batch{Bytes: body, Count: 2}
	job := func(f Frame) JobFrame {
		j, err := f.Job()
		if err != nil {
			t.Fatal(err)
		}
		return j
	}
	one := message.Batch{Bytes: body, Count: 1}
	position := "\x00\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x00\x00\x00\x00\x08"

	checkFrame(t, BatchFrame{First: 1, SentMicros: 4, Codec: S2, Batch: batch}, Frame.Batch, encoded('B', 1, n{0, 1, 2, 0, 4}, "body"))
	checkFrame(t, ConfirmFrame{Next: 1, Subscribers: 2, Offset: 3}, Frame.Confirm, encoded('C', 0, n{0, 1, 2, 3, 0}, ""))
	checkFrame(t, RefusalFrame{First: 5, Reason: "bad"}, Frame.Refusal, encoded('R', 0, n{0, 5}, "bad"))
	checkFrame(t, RefusalFrame{First: 5, Full: true, Offset: 3, Reason: "full"}, Frame.Refusal, encoded('R', 0, n{0, 5, 1, 3}, "full"))
	checkFrame(t, MessagesFrame{Publisher: 1<<64 - 1, First: 1, Offset: 3, SentMicros: 4, Batch: batch}, Frame.Messages,
		encoded('M', 0, n{-1, 1, 2, 3, 4}, "body"))
	checkFrame(t, MarkFrame{Missed: 2, Offset: 3}, Frame.Mark, encoded('O', 0, n{0, 0, 2, 3}, ""))
	checkFrame(t, FenceFrame{Offset: 3, Positions: []EpochOffset{{7, 8}, {7, 8}}}, Frame.Fence, encoded('F', 0, n{0, 0, 0, 3}, position+position))
	checkFrame(t, HistoryFrame{ID: 1, Offset: 3}, Frame.History, encoded('H', 0, n{0, 1, 0, 3}, ""))
	checkFrame(t, EndFrame{Offset: 3}, Frame.End, encoded('E', 0, n{0, 0, 0, 3}, ""))
	checkFrame(t, CapacityFrame{Free: 2}, Frame.Capacity, encoded('K', 0, n{0, 0, 2}, ""))
	checkFrame(t, OfferFrame{Jobs: 2}, Frame.Offer, encoded('W', 0, n{0, 0, 2}, ""))
	checkFrame(t, TakeFrame{Reserved: 1, Free: 2}, Frame.Take, encoded('T', 0, n{0, 1, 2}, ""))
	checkFrame(t, JobFrame{Attempt: 1, Offset: 3, StoredMicros: 4, Message: one}, job, encoded('J', 0, n{0, 1, 0, 3, 4}, "body"))
	checkFrame(t, JobFrame{Attempt: 1, Offset: 3, Error: "no", Message: one}, job, encoded('J', 0, n{0, 1, 2, 3}, "nobody"))
	checkFrame(t, OfferFrame{Jobs: 2, Ahead: true}, Frame.Offer, encoded('W', 0, n{0, 1, 2}, ""))
	checkFrame(t, TakeFrame{Ahead: 3, Waits: true}, Frame.Take, encoded('T', 0, n{1, 0, 0, 3}, ""))
	checkFrame(t, JobFrame{Attempt: 1, Offset: 3, Ahead: true, Message: one}, job, encoded('J', 0, n{2, 1, 0, 3}, "body"))
	checkFrame(t, ServedFrame{Jobs: 2}, Frame.Served, encoded('S', 0, n{0, 0, 2}, ""))
	checkFrame(t, NackFrame{Offset: 3, DelayMicros: 4, Reason: body}, Frame.Nack, encoded('N', 0, n{0, 0, 0, 3, 4}, "body"))
	checkFrame(t, ResultFrame{Offset: 3, Result: body}, Frame.Result, encoded('D', 0, n{0, 0, 0, 3}, "body"))
	checkFrame(t, OutcomeFrame{Call: 9, Dead: true, Body: body}, Frame.Outcome, encoded('D', 0, n{0, 9, 1}, "body"))
}

func TestMalformedFramesAreErrors(t *testing.T) {
	t.Parallel()
	if _, err := ParseFrame(make([]byte, HeaderSize-1)); err == nil {
		t.Error("a short header was accepted")
	}
	for _, errorSize := range []int64{-1, 5} {
		f, err := ParseFrame(encoded('J', 0, [5]int64{2: errorSize}, "body")[2:])
		if err != nil {
			t.Fatal(err)
		}
		if _, err := f.Job(); err == nil {
			t.Errorf("an error of %d bytes was found in a body of 4", errorSize)
		}
	}
}

func TestOffsetsIgnoreAPartialOne(t *testing.T) {
	t.Parallel()
	body := append(AppendOffset(AppendOffset(nil, 7), 1<<40), 1, 2, 3)
	if got := slices.Collect(Offsets(body)); !slices.Equal(got, []int64{7, 1 << 40}) {
		t.Errorf("got %v", got)
	}
}
