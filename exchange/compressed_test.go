package exchange_test

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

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
			must(t, wire.Write(pub, wire.Header{Kind: wire.Batch, Codec: batch.codec, Count: 100}, batch.body))
			h, reason, err := wire.Read(pub, readLimit)
			if err != nil || h.Kind != wire.Refusal || !strings.Contains(string(reason), batch.reason) {
				t.Fatalf("the answer is %+v, %q, %v; want a refusal with %q", h, reason, err, batch.reason)
			}
			expectHangUp(t, pub)

			pub, _ = r.goPublisher()
			publish(t, pub, 0, 1, "after")
			expect(t, sub, "k", "id", "after")
		})
	}
}
