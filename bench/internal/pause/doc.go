// Package pause sleeps precisely. On Linux an idle Go program waits in whole
// milliseconds, so time.Sleep(time.Millisecond) takes between one and two,
// depending on what traffic arrives meanwhile.
package pause
