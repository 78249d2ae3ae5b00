package message

import (
	"encoding/binary"

	"github.com/roq-go/roq/internal/message/framing"
)

// head is enough of a message to hold any key and publisher ID of under 256 bytes, and the header of its payload.
type head [2*(framing.ShortHeader+255) + framing.LongHeader]byte

func (h *head) key() *[shortKeySize]byte { return (*[shortKeySize]byte)(h[framing.ShortHeader:]) }

// hasSizes reports whether the message begins with a key and an ID of these sizes.
func (h *head) hasSizes(key, id uint8) bool {
	return binary.LittleEndian.Uint16(h[:]) == framing.FlagMore|uint16(key)<<8 &&
		binary.LittleEndian.Uint16(h[framing.ShortHeader+int(key):]) == framing.FlagMore|uint16(id)<<8
}

// payload returns the size of the frame that begins at third, and where its body begins. The size is impossible
// unless that is the last frame.
func (h *head) payload(third int) (size uint64, start int) {
	switch h[third] {
	case 0:
		return uint64(h[third+1]), third + framing.ShortHeader
	case framing.FlagLong:
		return binary.BigEndian.Uint64(h[third+1:]), third + framing.LongHeader
	}
	return 1 << 63, 0
}

// Run counts consecutive messages, the bytes of their payloads, and all their bytes.
type Run struct{ Count, PayloadBytes, Size int }

// ScanRun measures messages at the start of b that have the subscribers of m, which must cover the first one's key.
// It is a shortcut past a scan and a look-up for each, so it may stop early, or take none. It takes only valid messages
// of three frames, whose keys and IDs have the sizes of the first's. To test for those sizes lets the processor run
// ahead, where reading them would make it wait.
func (f *Filter[S]) ScanRun(b []byte, m *Match[S], maxPayload int) Run {
	if len(b) < len(head{}) || b[0] != framing.FlagMore || len(m.examined) > shortKeySize {
		return Run{}
	}
	keySize := b[1]
	idSize := b[framing.ShortHeader+int(keySize)+1]
	run := scanSameStart(b, keySize, idSize, &shortKeyMasks[len(m.examined)], maxPayload)
	if keySize > shortKeySize {
		return run
	}
	for {
		run = f.scanCached(b, run, keySize, idSize, m.Node, maxPayload)
		if len(b)-run.Size < len(head{}) {
			return run
		}
		h := (*head)(b[run.Size:])
		payloadSize, start := h.payload(2*framing.ShortHeader + int(keySize) + int(idSize))
		if !h.hasSizes(keySize, idSize) || payloadSize > uint64(min(maxPayload, len(b)-run.Size-start)) || f.findShort(h.key(), int(keySize)) != m.Node {
			return run
		}
		run = Run{run.Count + 1, run.PayloadBytes + int(payloadSize), run.Size + start + int(payloadSize)}
	}
}

// scanSameStart takes the messages whose keys agree with the first's in the bits of mask.
func scanSameStart(b []byte, keySize, idSize uint8, mask *shortKey, maxPayload int) (run Run) {
	third, first := 2*framing.ShortHeader+int(keySize)+int(idSize), loadShortKey((*head)(b).key(), mask)
	for len(b)-run.Size >= len(head{}) {
		h := (*head)(b[run.Size:])
		payloadSize, start := h.payload(third)
		if !h.hasSizes(keySize, idSize) || payloadSize > uint64(min(maxPayload, len(b)-run.Size-start)) || !loadShortKey(h.key(), mask).equal(first) {
			break
		}
		run = Run{run.Count + 1, run.PayloadBytes + int(payloadSize), run.Size + start + int(payloadSize)}
	}
	return run
}

// scanCached extends run by the messages whose keys the cache knows to have this node.
func (f *Filter[S]) scanCached(b []byte, run Run, keySize, idSize uint8, node *Node[S], maxPayload int) Run {
	third, mask, cache := 2*framing.ShortHeader+int(keySize)+int(idSize), &shortKeyMasks[keySize], f.cache
	for len(cache) > 0 && len(b)-run.Size >= len(head{}) {
		h := (*head)(b[run.Size:])
		payloadSize, start := h.payload(third)
		if !h.hasSizes(keySize, idSize) || payloadSize > uint64(min(maxPayload, len(b)-run.Size-start)) {
			break
		}
		key := loadShortKey(h.key(), mask)
		i := key.slot(len(cache))
		slot := &cache[i]
		if !slot.key.equal(key) {
			if slot = &cache[i^1]; !slot.key.equal(key) {
				break
			}
		}
		if slot.end != int(keySize)+1 || slot.node != node {
			break
		}
		run = Run{run.Count + 1, run.PayloadBytes + int(payloadSize), run.Size + start + int(payloadSize)}
	}
	return run
}
