<?xml version="1.0" ?>
<System openmmVersion="8.6.1" type="System" version="1">
	<PeriodicBoxVectors>
		<A x="2" y="0" z="0"/>
		<B x="0" y="2" z="0"/>
		<C x="0" y="0" z="2"/>
	</PeriodicBoxVectors>
	<Particles>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
		<Particle mass="12"/>
	</Particles>
	<Constraints/>
	<Forces>
		<Force energy="1200 / 2 * ((x - home)^2 + y^2 + z^2)" forceGroup="0" name="CustomExternalForce" type="CustomExternalForce" version="1">
			<PerParticleParameters>
				<Parameter name="home"/>
			</PerParticleParameters>
			<GlobalParameters/>
			<Particles>
				<Particle index="0" param1="0"/>
				<Particle index="1" param1=".5"/>
				<Particle index="2" param1="1"/>
				<Particle index="3" param1="1.5"/>
				<Particle index="4" param1="2"/>
				<Particle index="5" param1="2.5"/>
				<Particle index="6" param1="3"/>
				<Particle index="7" param1="3.5"/>
				<Particle index="8" param1="4"/>
				<Particle index="9" param1="4.5"/>
				<Particle index="10" param1="5"/>
				<Particle index="11" param1="5.5"/>
			</Particles>
		</Force>
	</Forces>
</System>
