<use name="Reco/Calib"/>
<!-- <use name="Reco/Old"/> -->
<iftool name="cuda">
  <library file="*.cc *.cu" name="Fit">
    <use name='cuda'/>
    <use name="Reco/Headers" source_only="1"/>
    <flags EDM_PLUGIN="1"/>
  </library>
</iftool>
<bin file="dump.cc,more.cc"><use name="Reco/Dump"/></bin>
<export><lib name="1"/></export>
