package exchange_test

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
)

func TestAnUndecodableBatchIsRefusedWithItsReason(t *testing.T) {
	t.Parallel()
	_, block := new(wire.Compressor).Compress(bytes.Repeat(encode("k", "id", "bad"), 100))
	for name, batch := range map[string]struct {
		codec  wire.Codec
		body   []byte
		reason string
	}{
		"cut short":     {wire.S2, block[:len(block)-1], "corrupt"},
		"empty":         {wire.S2, nil, "corrupt"},
		"too large":     {wire.S2, binary.AppendUvarint(nil, 1<<30), "declares 1073741824 bytes"},
		"unknown codec": {9, block, "unknown codec 9"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t)
			sub := r.subscribe("k")
			pub, _ := r.goPublisher()
			must(t, wire.BatchFrame{Codec: batch.codec, Batch: message.Batch{Bytes: batch.body, Count: 100}}.Frame().Write(pub))
			f, err := wire.ReadFrame(pub, readLimit)
			if err != nil || f.Kind != wire.Refusal || !strings.Contains(f.Refusal().Reason, batch.reason) {
				t.Fatalf("the answer is %q, %q, %v; want a refusal with %q", f.Kind, f.Body, err, batch.reason)
			}
			expectHangUp(t, pub)

			pub, _ = r.goPublisher()
			publish(t, pub, 0, 1, "after")
			expect(t, sub, "k", "id", "after")
		})
	}
}
