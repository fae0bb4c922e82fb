package driver

// Mode is how a ticket shares its name. Stores and handles record the numbers.
type Mode uint8

// Tickets of different modes never hold a name together.
const (
	Exclusive Mode = iota
	Shared
	Counted
)

func (m Mode) String() string {
	return [...]string{"exclusive", "shared", "counted"}[m]
}

// Ahead counts the live tickets in front of one, holders included, by mode.
// Another program's hold counts as Exclusive.
type Ahead [Counted + 1]int

// Admits reports whether a ticket may hold its name.
//
// Nobody passes a ticket that waits, so the holders are always the front of
// the queue, they all have one mode, and readers cannot starve a writer.
func Admits(mode Mode, limit int, ahead Ahead) bool {
	total := ahead[Exclusive] + ahead[Shared] + ahead[Counted]
	switch mode {
	case Shared:
		return total == ahead[Shared]
	case Counted:
		return total == ahead[Counted] && total < limit
	default:
		return total == 0
	}
}
