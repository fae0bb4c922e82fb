package report

import (
	"fmt"
	"html"
	"math"
	"strings"

	"github.com/dlock/dlock/bench/internal/workload"
)

// A page's theme is not always the system's, which is all that an image can ask
// about. So these colours are ones that can be read on white and on black.
const chartStyle = `text{font:12px system-ui,sans-serif;fill:#757d87}.head{font-size:14px;font-weight:600}` +
	`.ours{fill:#2f7de1;font-weight:600}rect.peer{fill:#8c959f}line{stroke:#8c959f;stroke-opacity:.35}`

const (
	labelWidth = 120
	panelWidth = 260
	barWidth   = 100
	headHeight = 46
	rowHeight  = 50
)

// chart sets dlock beside the fastest peer, with a row for each store and a
// panel for each workload. It is empty if there is nothing to compare.
func (r Results) chart() string {
	panels := []struct{ workload, legend string }{{"solo", "one goroutine"}, {"spread", "64 goroutines, a name each"}, {"hot", "32 goroutines, one name"}}
	width, y := labelWidth+len(panels)*panelWidth, headHeight
	var body strings.Builder
	for i, p := range panels {
		x := labelWidth + i*panelWidth
		body.WriteString(label(x, 18, "head", p.workload) + label(x, 35, "", p.legend))
	}
	for _, s := range stores {
		var bars strings.Builder
		for i, p := range panels {
			bars.WriteString(pair(r.find(s.name, p.workload, 0), labelWidth+i*panelWidth, y))
		}
		if bars.Len() == 0 {
			continue
		}
		product, strategy, _ := strings.Cut(s.title, ", ")
		body.WriteString(rule(width, y) + label(4, y+21, "head", product) + label(4, y+39, "", strategy) + bars.String())
		y += rowHeight
	}
	if y == headHeight {
		return ""
	}
	const note = "Locks a second over loopback, for dlock and the fastest peer. Longer is better, and each pair has its own scale."
	body.WriteString(rule(width, y) + label(4, y+20, "", note))
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">`+
		"\n<title>%s</title>\n<style>%s</style>\n%s</svg>\n", width, y+30, note, chartStyle, &body)
}

func pair(c Contest, x, y int) string {
	peer := c.bestPeer(workload.Rate)
	ours, theirs := c.entry(us).Figure(workload.Rate), peer.Figure(workload.Rate)
	if math.IsNaN(ours / theirs) {
		return ""
	}
	bar := func(y int, class string, value float64, text string) string {
		length := max(int(barWidth*value/max(ours, theirs)), 1)
		return fmt.Sprintf(`<rect class="%s" x="%d" y="%d" width="%d" height="14" rx="2"/>`, class, x, y, length) +
			label(x+length+6, y+11, class, rate(value)+" "+text)
	}
	return bar(y+9, "ours", ours, "dlock, "+times(ours/theirs)) + bar(y+27, "peer", theirs, peer.Contender)
}

func label(x, y int, class, text string) string {
	return fmt.Sprintf(`<text class="%s" x="%d" y="%d">%s</text>`+"\n", class, x, y, html.EscapeString(text))
}

func rule(width, y int) string {
	return fmt.Sprintf(`<line x2="%d" y1="%d" y2="%[2]d"/>`+"\n", width, y)
}
