package client

import (
	"slices"

	"github.com/roq-go/roq/internal/protocol/wire"
)

// maxAnswerBytes is the size of an [answerLog] from which its Exchange is asked for no more jobs. Only the
// answers of the jobs that were asked for already can add to that.
const maxAnswerBytes = 4 << 20

// answerLog keeps a worker's acks, nacks and results for one Exchange until a leader has recorded them, so
// that a change of leader loses none. It does no I/O.
type answerLog struct {
	// frames holds the answers, the oldest first. acked holds the encoded offsets of all its Ack frames.
	frames []answerFrame
	acked  []byte
	// size is about the memory that they take.
	size int
	// sentFrames and sentAcked say how much of both was sent on the present connection.
	sentFrames, sentAcked int
	// recorded counts the frames of the present connection that were dropped.
	recorded int64
}

// answerFrame is an encoded Nack or Result frame, or else an Ack frame with so many bytes of offsets.
type answerFrame struct {
	encoded []byte
	acked   int
}

func (f answerFrame) size() int { return wire.HeaderSize + len(f.encoded) + f.acked }

// addAck adds a plain ack, to the last frame if that can take it.
func (l *answerLog) addAck(offset int64) {
	if last := len(l.frames) - 1; last < l.sentFrames || l.frames[last].encoded != nil || l.frames[last].acked == maxOffsetBytes {
		l.add(nil)
	}
	l.acked = wire.AppendOffset(l.acked, offset)
	l.frames[len(l.frames)-1].acked += offsetSize
	l.size += offsetSize
}

// add adds a Nack or Result frame, and keeps its bytes.
func (l *answerLog) add(encoded []byte) {
	frame := answerFrame{encoded: encoded}
	l.frames = append(l.frames, frame)
	l.size += frame.size()
}

// appendUnsent appends the frames that the present connection has not had yet.
func (l *answerLog) appendUnsent(dst []byte) []byte {
	for _, f := range l.frames[l.sentFrames:] {
		if f.encoded != nil {
			dst = append(dst, f.encoded...)
			continue
		}
		dst = wire.Frame{Kind: wire.Ack, Body: l.acked[l.sentAcked:][:f.acked]}.Append(dst)
		l.sentAcked += f.acked
	}
	l.sentFrames = len(l.frames)
	return dst
}

// sent counts the frames that were sent on the present connection.
func (l *answerLog) sent() int64 { return l.recorded + int64(l.sentFrames) }

// record drops the first count frames of the present connection. It fails if fewer were sent.
func (l *answerLog) record(count int64) bool {
	if count <= l.recorded || count > l.sent() {
		return count <= l.recorded
	}
	frames, acked := int(count-l.recorded), 0
	for _, f := range l.frames[:frames] {
		acked += f.acked
		l.size -= f.size()
	}
	l.frames, l.acked = slices.Delete(l.frames, 0, frames), slices.Delete(l.acked, 0, acked)
	l.sentFrames, l.sentAcked, l.recorded = l.sentFrames-frames, l.sentAcked-acked, count
	return true
}

// disconnect makes all the frames due again, for the next connection.
func (l *answerLog) disconnect() { l.sentFrames, l.sentAcked, l.recorded = 0, 0, 0 }

func (l *answerLog) isEmpty() bool { return len(l.frames) == 0 }

func (l *answerLog) isFull() bool { return l.size >= maxAnswerBytes }

// jobs counts the jobs whose answers are kept.
func (l *answerLog) jobs() int {
	n := len(l.acked) / offsetSize
	for _, f := range l.frames {
		if f.encoded != nil {
			n++
		}
	}
	return n
}
