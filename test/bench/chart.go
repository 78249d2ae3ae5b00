package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 920
	margin     = 20
	peerLeft   = 280
	barLeft    = 440
	barWidth   = 280
	ratioRight = 780
	goalLeft   = 796
	rowHeight  = 24
)

// The chart has a background of its own, so it is legible even where page and system differ in theme.
const chartStyle = `<style>
svg { font: 13px system-ui, sans-serif; --page: #fff; --edge: #d0d7de; --ink: #1f2328; --dim: #59636e; --met: #3b82d6; --missed: #d9822b }
@media (prefers-color-scheme: dark) { svg { --page: #161b22; --edge: #3d444d; --ink: #e6edf3; --dim: #9da7b3 } }
text { fill: var(--ink) } .dim { fill: var(--dim) } .strong { font-weight: 600 }
.page { fill: var(--page); stroke: var(--edge) } .met { fill: var(--met) } .missed { fill: var(--missed) } .target { fill: var(--ink) }
</style>
`

type bar struct {
	title string
	goal
	ratio float64
}

// chart draws each ratio as a bar, with a tick at its target. Each kind of ratio has its own scale.
func chart(results []result) string {
	var body strings.Builder
	y := margin
	for _, panel := range []struct {
		heading string
		kinds   []goalKind
	}{
		{"RoQ's throughput, as a multiple of its peer's", []goalKind{multiple}},
		{"RoQ's throughput, as a share of the limit", []goalKind{share}},
		{"RoQ's latency, as a multiple of its peer's (shorter is better)", []goalKind{medianDelay, tailDelay}},
	} {
		bars, longest := barsOf(results, panel.kinds)
		if len(bars) == 0 {
			continue
		}
		drawText(&body, margin, y, `class="strong"`, panel.heading)
		drawText(&body, goalLeft, y, `class="dim"`, "Target (tick)")
		for _, b := range bars {
			y += rowHeight
			b.draw(&body, y, barWidth/longest)
		}
		y += rowHeight + margin
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>RoQ against its peers and its targets</title>
%[3]s<rect class="page" x="0.5" y="0.5" width="%[4]d" height="%[5]d" rx="8"/>
%[6]s</svg>
`, chartWidth, y, chartStyle, chartWidth-1, y-1, body.String())
}

// barsOf also returns the largest of their ratios and targets.
func barsOf(results []result, kinds []goalKind) (bars []bar, longest float64) {
	for _, r := range results {
		for _, g := range r.goals {
			if ratio, ok := r.ratio(g); ok && g.target != 0 && slices.Contains(kinds, g.kind) {
				bars = append(bars, bar{r.title, g, ratio.Median})
				longest = max(longest, ratio.Median, g.target)
			}
		}
	}
	return bars, longest
}

func (b bar) draw(svg *strings.Builder, y int, scale float64) {
	outcome := b.outcome(b.ratio)
	drawText(svg, margin, y, "", b.title)
	drawText(svg, peerLeft, y, `class="dim"`, b.label)
	fmt.Fprintf(svg, `<rect class="%s" x="%d" y="%d" width="%.1f" height="14" rx="2"/>`+"\n", outcome, barLeft, y+4, b.ratio*scale)
	fmt.Fprintf(svg, `<rect class="target" x="%.1f" y="%d" width="2" height="20"/>`+"\n", barLeft+b.target*scale-1, y+1)
	drawText(svg, ratioRight, y, `class="strong" text-anchor="end"`, b.formatRatio(b.ratio))
	drawText(svg, goalLeft, y, `class="dim"`, b.formatTarget()+", "+outcome)
}

func drawText(svg *strings.Builder, x, rowTop int, attributes, text string) {
	const baseline = 16
	fmt.Fprintf(svg, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, rowTop+baseline, attributes, html.EscapeString(text))
}
