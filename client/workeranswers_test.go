package client

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// answeredJobs returns the offsets that each of the encoded frames answers.
func answeredJobs(t *testing.T, encoded []byte) (frames [][]int64) {
	t.Helper()
	for len(encoded) > 0 {
		var layout zmtp.Layout
		if whole, err := layout.Scan(encoded, len(encoded)); !whole || err != nil {
			t.Fatalf("a frame is cut off: %v", err)
		}
		frame, err := wire.ParseFrame(layout.Frame(encoded, 0))
		switch {
		case err != nil || len(frame.Body) > maxOffsetBytes:
			t.Fatalf("got a frame of %d bytes: %v", len(frame.Body), err)
		case frame.Kind == wire.Ack:
			frames = append(frames, slices.Collect(wire.Offsets(frame.Body)))
		default:
			frames = append(frames, []int64{frame.Nack().Offset})
		}
		encoded = encoded[layout.Size:]
	}
	return frames
}

func TestEachAnswerIsRecordedOnceWhateverBreaks(t *testing.T) {
	t.Parallel()
	var log answerLog
	var answered, recorded, recordedFrames int64
	var unrecorded [][]int64 // the frames that the present leader has read
	random := rand.New(rand.NewPCG(3, 4))
	for step := range 3000 {
		switch choice := random.IntN(100); {
		case choice < 40:
			burst := 1
			if choice == 0 {
				burst += wire.MaxTake
			}
			for range burst {
				log.addAck(answered)
				answered++
			}
		case choice < 55:
			log.add(wire.NackFrame{Offset: answered}.Frame().Append(nil))
			answered++
		case choice < 75:
			unrecorded = append(unrecorded, answeredJobs(t, log.appendUnsent(nil))...)
		case choice < 95:
			n := random.IntN(len(unrecorded) + 1)
			for _, offset := range slices.Concat(unrecorded[:n]...) {
				if offset != recorded {
					t.Fatalf("step %d: job %d was answered where %d was due", step, offset, recorded)
				}
				recorded++
			}
			unrecorded, recordedFrames = unrecorded[n:], recordedFrames+int64(n)
			if !log.record(recordedFrames) || log.record(recordedFrames+int64(len(unrecorded))+1) {
				t.Fatalf("step %d: only the frames that were sent can be recorded", step)
			}
		default:
			log.disconnect()
			unrecorded, recordedFrames = nil, 0
		}
		if int64(log.jobs()) != answered-recorded || log.isEmpty() != (log.size == 0) {
			t.Fatalf("step %d: %d answers in %d bytes are kept, want %d", step, log.jobs(), log.size, answered-recorded)
		}
	}
}

func TestAnAckAllocatesNothing(t *testing.T) {
	var o outbox
	var buffer []byte
	if n := testing.AllocsPerRun(1000, func() {
		o.answers.addAck(7)
		buffer = o.drain(buffer[:0], 1, 0)
		o.answers.record(o.answers.sent() - 1)
	}); n > 0 {
		t.Errorf("it made %v allocations", n)
	}
}

func TestUnrecordedAnswersHoldBackOnlyTheirOwnExchange(t *testing.T) {
	t.Parallel()
	behind, other := &outbox{level: 2}, &outbox{level: 2}
	w := &worker{slots: slots{free: 2}}
	behind.answers.add(bytes.Repeat([]byte{0}, maxAnswerBytes))
	behind.drain(nil, 2, 0)
	for epoch, o := range []*outbox{behind, other} {
		o.heldOffer = 1
		w.admitOffer(int64(epoch), o)
	}
	if got := fmt.Sprint(reserveAll(&w.slots), behind.announced); got != "[{1 1}] 0" {
		t.Errorf("the requests, and the slots announced to the first Exchange, are %s", got)
	}
	if err := w.record(0, behind, 1); err != nil || !slices.Equal(reserveAll(&w.slots), []slotShare{{0, 1}}) {
		t.Errorf("once its answer was recorded, the first Exchange got no request: %v", err)
	}
}
