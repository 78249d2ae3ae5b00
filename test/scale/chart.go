package main

import (
	"fmt"
	"slices"
	"strings"
)

// The chart's layout, in pixels. Throughput is plotted above the Exchanges, on the same axis of time.
const (
	chartWidth, chartHeight  = 760, 390
	plotLeft, plotRight      = 50, 740
	rateTop, rateBottom      = 70, 240
	exchangesTop, plotBottom = 285, 355
)

// The chart has a background of its own, so it is legible even where page and system differ in theme.
const chartStyle = `<style>
svg { font: 13px system-ui, sans-serif; --page: #fff; --edge: #d0d7de; --ink: #1f2328; --dim: #59636e; --line: #3b82d6 }
@media (prefers-color-scheme: dark) { svg { --page: #161b22; --edge: #3d444d; --ink: #e6edf3; --dim: #9da7b3 } }
text { fill: var(--dim) } .strong { fill: var(--ink); font-weight: 600 } .end { text-anchor: end } .middle { text-anchor: middle }
.page { fill: var(--page); stroke: var(--edge) } .grid { stroke: var(--edge) } .mark { stroke: var(--dim); stroke-dasharray: 4 4 }
polyline { fill: none; stroke: var(--line); stroke-width: 2.5; stroke-linejoin: round }
</style>`

// growthChart shows a run of [scaleOut]. Its rates are in MB/s.
type growthChart struct {
	keyed                 bool
	readings              []reading
	offered, alone, grown float64
	// rulesAt is the second at which the queue got its rules.
	rulesAt int
}

func (c growthChart) String() string {
	var svg strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	text := func(x, y float64, class, words string) {
		add(`<text x="%.0f" y="%.0f" class="%s">%s</text>`, x, y, class, words)
	}
	level := func(y float64, class, label string) {
		add(`<path d="M%d %.0fH%d" class="%s"/>`, plotLeft, y, plotRight, class)
		text(plotLeft-8, y+4, "end", label)
	}
	atSecond := func(s int) float64 { return plotLeft + float64(s*(plotRight-plotLeft))/float64(len(c.readings)) }
	var means []float64 // A subscriber that has waited at a fence catches up in a burst, so single seconds are jagged.
	for s := range c.readings {
		means = append(means, meanRate(c.readings[max(s-1, 0):min(s+2, len(c.readings))]))
	}
	highest := max(c.offered, slices.Max(means))
	atRate := func(rate float64) float64 { return rateBottom - rate/highest*(rateBottom-rateTop) }
	atCount := func(n int) float64 { return plotBottom - float64(n*(plotBottom-exchangesTop))/4 }

	title := "An ordinary queue"
	if c.keyed {
		title = "A keyed queue"
	}
	title += fmt.Sprintf(" grows by its rules, from %.1f to %.1f MB/s: %.2f×", c.alone, c.grown, c.grown/c.alone)
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">`, chartWidth, chartHeight)
	add("<title>%s</title>\n%s", title, chartStyle)
	add(`<rect class="page" x="0.5" y="0.5" width="%d" height="%d" rx="8"/>`, chartWidth-1, chartHeight-1)
	text(20, 28, "strong", title)
	text(20, rateTop-16, "", fmt.Sprintf("MB/s received, of %g offered (means of 3 s)", c.offered))
	text(20, exchangesTop-14, "", "Exchanges")
	for n := range 5 {
		rate := c.offered * float64(n) / 4
		level(atRate(rate), "grid", fmt.Sprintf("%g", rate))
		level(atCount(n), "grid", fmt.Sprint(n))
	}
	for s := 0; s < len(c.readings); s += 10 {
		text(atSecond(s), plotBottom+20, "middle", fmt.Sprint(s, " s"))
	}
	add(`<path d="M%.0f %dV%d" class="mark"/>`, atSecond(c.rulesAt), rateTop, plotBottom)
	text(atSecond(c.rulesAt)+6, rateTop+18, "", "rules set")

	var rates, counts string
	for s, r := range c.readings {
		rates += fmt.Sprintf("%.0f,%.0f ", atSecond(s+1), atRate(means[s]))
		counts += fmt.Sprintf("%.0f,%.0f %.0f,%.0f ", atSecond(s), atCount(r.exchanges), atSecond(s+1), atCount(r.exchanges))
	}
	add(`<polyline points="%s"/>`+"\n"+`<polyline points="%s"/>`+"\n</svg>", rates, counts)
	return svg.String()
}
