<?xml version="1.0" ?>
<State openmmVersion="8.6.1" stepCount="0" time="0" type="State" version="1">
	<PeriodicBoxVectors>
		<A x="2" y="0" z="0"/>
		<B x="0" y="2" z="0"/>
		<C x="0" y="0" z="2"/>
	</PeriodicBoxVectors>
	<Positions>
		<Position x="0" y="0" z="0"/>
		<Position x=".5" y="0" z="0"/>
		<Position x="1" y="0" z="0"/>
		<Position x="1.5" y="0" z="0"/>
		<Position x="2" y="0" z="0"/>
		<Position x="2.5" y="0" z="0"/>
		<Position x="3" y="0" z="0"/>
		<Position x="3.5" y="0" z="0"/>
		<Position x="4" y="0" z="0"/>
		<Position x="4.5" y="0" z="0"/>
		<Position x="5" y="0" z="0"/>
		<Position x="5.5" y="0" z="0"/>
	</Positions>
</State>
