package client

import (
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/protocol/keyspace"
)

func TestANameResumesFromTheLaterPositionInEachExchange(t *testing.T) {
	values := func(point uint32) string {
		return Position{queue: "q", floorEpoch: 1, offsets: map[int64]int64{1: 5}, inValues: true, nextValue: keyspace.KeyID{Point: point}}.String()
	}
	for _, c := range []struct{ stored, resume, want string }{
		{"q/2/1:5:a/2:9:b", "q/2/1:7:c/2:3:d@1.0", "q/2/1:7:c/2:9:b"},
		{"q/2/1:5:a/2:9:b", "q/2/1:7:c/2:3:d@1.1", "q/2/1:5:a/2:9:b"},
		{"q/1/1:5", "q/3/2:1/3:4@1.0", "q/3/2:1/3:4"},
		{"q/3/2:1/3:4", "q/1/1:5@1.0", "q/3/2:1/3:4"},
		{"q/1/1:5/3:2", "q/1/1:6/4:-1@1.0", "q/1/1:6/3:2/4:-1"},
		{"q/1/1:5", "", "q/1/1:5"},
		{values(1), values(2) + "@1.0", values(2)},
		{values(2), values(1) + "@1.0", values(2)},
		{values(2), "q/1/1:5@1.0", "q/1/1:5"},
		{"q/1/1:5", values(2) + "@1.0", "q/1/1:5"},
	} {
		stored, storedErr := ParseBookmark(c.stored)
		resume, resumeErr := ParseBookmark(c.resume)
		if got := resume.resume(stored.position, 0).String(); got != c.want || storedErr != nil || resumeErr != nil {
			t.Errorf("%s resumed from %s at %s, want %s: %v, %v", c.stored, c.resume, got, c.want, storedErr, resumeErr)
		}
	}
	for _, text := range strings.Fields("q q/1@ q/1@1 q/1@0.1 q/1@1.2x q/1@01.2") {
		if _, err := ParseBookmark(text); err == nil {
			t.Errorf("%q passed for a bookmark", text)
		}
	}
}
