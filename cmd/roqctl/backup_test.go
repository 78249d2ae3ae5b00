package main

import (
	"testing"

	"github.com/roq-go/roq/client"
)

func TestProgressLine(t *testing.T) {
	t.Parallel()
	for want, progress := range map[string]client.TransferProgress{
		" checking  [                    ]   0%  0 messages, 0 B":        {Checking: true},
		"importing  [################### ]  99%  1.5M messages, 1.0 GiB": {Done: 0.999, Messages: 1_500_000, Bytes: 1 << 30},
		"importing  [####################] 100%  7 messages, 512 B":      {Done: 1, Messages: 7, Bytes: 512},
	} {
		if got := progressLine("importing", progress); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
