package msglog

import (
	"testing"

	"pgregory.net/rapid"
)

func TestALagTellsWhenAnEntryWasStored(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const century = 100 * 365 * 86_400_000_000
		g := lag{WallMicros: rapid.Int64Range(0, century).Draw(t, "wall")}
		g.LogMicros = g.WallMicros + rapid.Int64Range(1, century).Draw(t, "ahead")
		stored := g.WallMicros + rapid.Int64Range(1, 3*century).Draw(t, "since")
		if late := g.wallTime(g.logTime(stored)) - stored; late < 0 || late >= creepRatio {
			t.Fatalf("the time is late by %d µs", late)
		}
	})
}
