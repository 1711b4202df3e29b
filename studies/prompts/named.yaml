# Names in place of "Individual 0", "Individual 1" and so on.
names: [Alex, Sam, Robin, Casey, Jordan, Morgan, Taylor, Jamie, Riley, Avery]
