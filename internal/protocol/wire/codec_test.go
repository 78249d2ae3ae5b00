package wire

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestOnlyWhatShrinksIsCompressed(t *testing.T) {
	t.Parallel()
	noise := make([]byte, 4096)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var c Compressor
	for _, body := range [][]byte{make([]byte, minCompressed-1), noise} {
		if codec, sent := c.Compress(body); codec != Raw || !bytes.Equal(sent, body) {
			t.Errorf("a body of %d bytes was changed, with the codec %d", len(body), codec)
		}
	}

	body := bytes.Repeat([]byte("message"), 1000)
	codec, block := c.Compress(body)
	size, err := DecodedSize(codec, block, len(body))
	if err != nil || len(block) >= len(body) {
		t.Fatalf("%d bytes became %d: %v", len(body), len(block), err)
	}
	decoded := make([]byte, size)
	if err := Decode(decoded, block); err != nil || !bytes.Equal(decoded, body) {
		t.Errorf("the body did not come back: %v", err)
	}
	if _, err := DecodedSize(codec, block, len(body)-1); err == nil {
		t.Error("a body over the limit was accepted")
	}
	if Decode(decoded, block[:len(block)-1]) == nil {
		t.Error("a block that is cut short was decoded")
	}
}
